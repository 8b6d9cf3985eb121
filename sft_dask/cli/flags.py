"""The flags that several commands share. A flag is absent from the settings unless it is given."""

from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Flag:
    """A `negatable` switch has a --no- form too."""

    kind: Any
    metavar: str | None
    text: str
    least: int | None = None
    negatable: bool = False
    panel: str | None = None

    @property
    def is_path(self) -> bool:
        """In a TOML file, a path is relative to that file."""
        return self.metavar in ("DATA", "MODEL", "OUT", "DIR", "PATH")


Flags = dict[str, Flag]


def switch(text: str, negatable: bool = False) -> Flag:
    return Flag(bool, None, text, negatable=negatable)


def panel(title: str, **flags: Flag) -> Flags:
    """Return flags that --help shows under one title."""
    return {name: replace(flag, panel=title) for name, flag in flags.items()}


def output(metavar: str, text: str) -> Flags:
    return {"out": Flag(str, metavar, text), "overwrite": switch("Replace a finished output.")}


INPUTS = panel(
    "Data",
    source=Flag(str, "DATA", "Source rows. Without labels, stored moments will do."),
    labels=Flag(str, "DATA", "A label for each source row. Without labels, only the map is fitted."),
    target=Flag(str, "DATA", "Unlabelled target rows, or their stored moments."),
    paired_source=Flag(str, "DATA", "The paired rows in the source space."),
    paired_target=Flag(str, "DATA", "The same rows in the target space."),
    unlabeled=Flag(str, "DATA", "More source rows without labels, or their stored moments."),
    sample=Flag(int, "N", "Use N random rows of each input, for a quick first look.", least=2),
)
CHECKS = panel(
    "Model", on_failed_check=Flag(str, "raise|warn", "Whether to refuse data that would get wrong answers.")
)
MAP = panel(
    "Model",
    penalty=Flag(str, "l1|l12|none", "The sparsity penalty. Default: l1."),
    gamma=Flag(str, "X|auto", "The weight of the penalty. Default: auto."),
    alpha=Flag(float, "X", "The weight of the pairs. Default: 1."),
    covariance_weight=Flag(str, "X|auto", "The weight of the covariance term. Default: 1."),
    ridge=Flag(str, "X|auto", "The weight of a ridge term. Default: auto."),
    scaling=Flag(str, "NAME", "auto, standard, global, center or none. Default: auto."),
    match_rows=Flag(str, "N|auto", "The most unpaired rows a side to match. 0 matches none."),
    metric=Flag(str, "cosine|dot", "The search that the verdict speaks of. Default: cosine."),
    source_prepare=Flag(str, "STEPS", "Steps such as tfidf,svd:200, or the assay rna, atac or adt, or none."),
    target_prepare=Flag(str, "STEPS", "The same for the target. By default, counts of cells are prepared."),
    random_state=Flag(int, "N", "The seed of samples and folds. Default: 0."),
)
SOLVER = panel(
    "Solver",
    solver=Flag(str, "auto|paper", "The fast ADMM, or Algorithm 1 as published."),
    rho=Flag(str, "X|auto", "The ADMM parameter. Default: auto."),
    tol=Flag(float, "X", "The residual at which to stop. Default: 0.001."),
    max_iter=Flag(int, "N", "Default: 1000."),
    column_blocks=Flag(str, "N|auto", "Blocks of the map to spread over workers."),
    device=Flag(str, "cpu|cuda|cuda:N", "Where the large products run. Default: cpu."),
)
TRANSFORMER = CHECKS | MAP | SOLVER
CLASSIFIER = panel(
    "Model",
    classifier=Flag(str, "auto|svm|logistic", "auto trains from streamed class moments."),
    refine=Flag(str, "auto|true|false", "Whether to learn from the unlabelled target too."),
)
TASK = panel(
    "Model", task=Flag(str, "classification|regression", "Default: regression if some labels are fractions.")
)
JUDGED = panel(
    "An index migration",
    old=Flag(str, "DATA", "Every document's old vector, such as index.parquet:old."),
    new=Flag(str, "DATA", "The new vectors, which are null until they are made."),
    old_queries=Flag(str, "DATA", "Queries under the old model, unless it is gone."),
    new_queries=Flag(str, "DATA", "The same queries under the new model."),
    qrels=Flag(str, "PATH", "Rows of a query, a document and a grade, or TREC's format."),
)
TLS = panel(
    "Where work runs",
    tls_ca_file=Flag(str, "PATH", "The certificate of the cluster's authority."),
    tls_cert=Flag(str, "PATH", "Your certificate, for a tls:// scheduler."),
    tls_key=Flag(str, "PATH", "Its private key."),
)
WHERE = panel(
    "Where work runs",
    scheduler=Flag(str, "ADDRESS", "Run on this Dask scheduler."),
    workers=Flag(int, "N", "Start a local cluster. By default, work stays in this process.", least=0),
    threads=Flag(int, "N", "Threads of each local worker. Default: 1.", least=1),
    memory_limit=Flag(str, "SIZE", "Memory of each local worker, such as 2GB."),
    dashboard=switch("Serve Dask's dashboard on loopback, and print its address."),
    **TLS,
)
DETACH = panel("Where work runs", detach=switch("Leave the job on --scheduler, and print its id."))
READING = panel(
    "Reading",
    label_column=Flag(str, "NAME", "The column that holds labels, by name or by position from 0."),
    id_column=Flag(str, "NAME", "The column of row ids. It matches pairs and labels, and outputs carry it."),
    batch_column=Flag(str, "NAME", "The column that names each row's batch, such as its donor."),
    columns=Flag(str, "NAME,FROM:TO", "The features: names, or ranges such as 1100:2400."),
    ignore_columns=Flag(str, "NAME,NAME", "Columns to leave out."),
    missing_labels=Flag(str, "LABEL,LABEL|none", "Labels that mark unlabelled rows. By default, -1 and NA."),
    missing_chunks=Flag(str, "warn|fill|error", "For absent Zarr chunks. By default, lost unless sparse."),
    header=switch("Whether text tables have a row of column names.", negatable=True),
    separator=Flag(str, "CHAR", "The separator in text tables, or 'tab'."),
    decimal=Flag(str, "CHAR", "The decimal mark in text tables: '.' or ','."),
    encoding=Flag(str, "NAME", "The encoding of text tables, such as cp1251."),
    index_base=Flag(int, "0|1", "The first feature's index in svmlight files."),
    transpose=switch("Features are kept with one sample in each column, not in each row."),
)
FORMULAS = {"escape_formulas": switch("In CSV and TSV, put ' before a formula. Default: on.", negatable=True)}
JSON = {"json": switch("Print JSON.")}
COMMON = {
    "config": Flag(str, "FILE.toml", "Settings under the flags' names. Flags win."),
    "quiet": switch("Show no progress."),
    "debug": switch("Show the traceback of an error."),
}
