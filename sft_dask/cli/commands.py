"""Each command's flags, arguments and help. The module that it names has the work, and loads on use."""

from typing import Annotated

from typer import Argument

from sft_dask.cli import flags
from sft_dask.cli.dispatch import command
from sft_dask.cli.flags import DETACH, FORMULAS, JSON, JUDGED, READING, WHERE, Flag, output, panel, switch

Model = Annotated[str, Argument(metavar="MODEL", help="A stored model.")]
Data = Annotated[str, Argument(metavar="DATA", help="A path or URL.")]
Target = Annotated[str | None, Argument(metavar="[DATA]", help="Target rows. A migration takes none.")]
Job = Annotated[str | None, Argument(metavar="[JOB]", help="The id that --detach printed. Default: all.")]

STORED_MODEL = output("MODEL", "Where to store the model.")
FOLDER = output("DIR", "The folder for results.csv, plots, the stored trials and any best.zarr.")
LEARNING = flags.INPUTS | flags.TRANSFORMER | flags.TASK | flags.CLASSIFIER | WHERE | READING
LABELED_TARGET = panel(
    "Data",
    labeled_target=Flag(str, "DATA", "Target rows with true labels, to train on."),
    labeled_target_labels=Flag(str, "DATA", "Their labels, unless --label-column names them."),
)
CHECKPOINT = Flag(str, "PATH", "Where progress is kept. Default: MODEL.checkpoint, removed at the end.")
FIT = LEARNING | LABELED_TARGET | STORED_MODEL | {"checkpoint": CHECKPOINT}
SEARCH = panel(
    "Search",
    grid=Flag(list[str], "NAME=A,B", "A parameter's values. Repeat it. With --random, also NAME=LOW..HIGH."),
    random=Flag(int, "N", "Draw N points in place of the full grid.", least=1),
    seeds=Flag(int, "N", "Run each point with N seeds, and rank by the mean.", least=1),
    score=Flag(str, "NAME", "soft-agreement, expected-r2, r2, partner-rank or source-cv."),
    folds=Flag(int, "N", "The parts into which the pairs are split. Default: 5.", least=2),
    target_labels=Flag(str, "DATA", "They add an accuracy or rmse column, and choose nothing."),
)
RESULTS = output("OUT", "A .zarr, .npy, .csv, .tsv, .parquet or .h5ad path.") | flags.CHECKS | FORMULAS
ANSWERS = {
    "probabilities": switch("Write each class's probability, not the label."),
    "confidence": switch("Write with each answer how far to trust it."),
    "coverage": Flag(float, "X", "With --confidence: how often the truth is covered. Default: 0.9."),
}
INVERSE = {"inverse": switch("Map from the target's space into the source's.")}
VECTORS = {
    "float32": switch("Write float32, not float64."),
    "normalize": switch("Scale each mapped row to length 1."),
    "vector_column": Flag(str, "NAME", "In a table, write one column of vectors, as vector stores take."),
    "keep_columns": switch("In a table, keep the input's columns that are not features."),
}
SCORING = {
    "labels": Flag(str, "DATA", "The true label of each row, unless --label-column names it."),
    "at_least": Flag(float, "X", "Exit with 3 under this share of the old model's nDCG@10.", least=0),
}
METRIC = {"metric": Flag(str, "cosine|dot", "How the indexes are searched. Default: cosine.")}
SAMPLING = {
    "sample": Flag(int, "N", "Keep N random rows, stratified if DATA has labels.", least=1),
    "seed": Flag(int, "N", "The seed of the sample. Default: 0.", least=0),
}
PICKING = {
    "count": Flag(int, "N", "How many new rows to pick.", least=1),
    "already": Flag(str, "DATA", "The rows that are paired: their ids, or else their positions from 0."),
    "random_state": Flag(int, "N", "The seed of the sample and the clusters. Default: 0."),
    **output("OUT", "A .csv, .tsv, .parquet, .zarr or .npy path."),
}
CONNECTION = {"scheduler": Flag(str, "ADDRESS", "Default: the one that took the job.")} | flags.TLS
EXPERIMENT = {
    "runs": Flag(int, "N", "Random splits of each task. Default: 20, as in the paper.", least=1),
    "data": Flag(str, "PATH", "wikipedia.npz or office_caltech.npz, or the folder that holds it."),
    "solver": flags.SOLVER["solver"],
}


@command("demo", output("DIR", "Keep the data and the model here."), WHERE, writes=False)
def demo() -> None:
    """Write the bundled digits as Zarr, start a local cluster, fit, predict and score."""


@command("fitting", FIT, DETACH)
def fit() -> None:
    """Learn the map, and with labels a classifier or regressor. Run it again to resume."""


@command("apply", RESULTS, ANSWERS, WHERE, READING)
def predict(model: Model, data: Data) -> None:
    """Label target rows, or predict their values."""


@command("score", SCORING, JSON, JUDGED, flags.CHECKS, WHERE, READING)
def score(model: Model, data: Target = None) -> None:
    """Compare a model's answers for target rows with their true labels, or a migration's with judgements."""


@command("apply", RESULTS, INVERSE, VECTORS, WHERE, READING)
def transform(model: Model, data: Data) -> None:
    """Map source rows into the target's space, or target rows back."""


@command("migrate", {name: JUDGED[name] for name in ("old", "new")}, METRIC, STORED_MODEL, WHERE, READING)
def migrate() -> None:
    """Learn to search an index that is partly embedded with a new model. Run it again as that goes on."""


@command("stored", JSON)
def inspect(model: Model) -> None:
    """Describe a stored model, with its verdict, or stored moments."""


@command("report", output("PATH", "The .html file to write."), JUDGED, WHERE, READING)
def report(model: Annotated[str, Argument(metavar="MODEL|SWEEP", help="A model or a sweep.")]) -> None:
    """Write one self-contained HTML page about a model, or about a sweep, even one that is running."""


@command("stored", output("PATH", "The .onnx file to write."), INVERSE)
def export(model: Model) -> None:
    """Write a model as an ONNX file, which runs without this package."""


@command("fitting", FIT, JSON, writes=False)
def plan() -> None:
    """Project a fit's memory, passes and blocks from metadata alone."""


@command("stored", output("PATH", "Where to store them."), WHERE, READING)
def moments(data: Annotated[list[str], Argument(metavar="DATA...", help="Rows or stored moments.")]) -> None:
    """Store the count, mean and covariance of all the data. fit takes them in place of the rows."""


@command("convert", output("OUT", "A .zarr path."), SAMPLING, READING)
def convert(data: Data) -> None:
    """Stream a file into well-chunked Zarr, keeping its feature names, labels and ids."""


@command("pick", PICKING, FORMULAS, WHERE, READING)
def pick(data: Data) -> None:
    """Choose which rows of either space to measure in the other."""


@command("jobs", CONNECTION, {"wait": switch("Follow it to its end. Exit with 1 unless it is done.")}, JSON)
def status(job: Job = None) -> None:
    """Show how far a detached job has come, with its warnings and result."""


@command("jobs", CONNECTION)
def cancel(job: Annotated[str, Argument(metavar="JOB", help="The id that --detach printed.")]) -> None:
    """Stop a detached job. Its progress is kept, so the same command resumes it."""


@command("sweeping", LEARNING, SEARCH, FOLDER, DETACH)
def sweep() -> None:
    """Try many settings, and rank them without target labels. Run it again to resume or widen it."""


@command("reproduce", FOLDER, EXPERIMENT, WHERE)
def reproduce(experiment: Annotated[str, Argument(help="digits, wikipedia, office or sensitivity.")]) -> None:
    """Repeat an experiment of the paper, beside its figures. Run it again to resume or to add runs."""
