"""A whole migration of a table in PostgreSQL with pgvector: fit, serve, gate and cut over."""

import shutil
import tempfile
from pathlib import Path

import numpy as np
import psycopg
import pytest
from embeddings import NEW, OLD, QRELS, QUERIES
from processes import shell

import sft_dask
from sft_dask.cli.main import run

AS_NOBODY = "setpriv", "--reuid=nobody", "--regid=nogroup", "--clear-groups"  # the server refuses root
INDEX = "--old docs.csv:old --new docs.csv:new"


@pytest.fixture
def database(programs):
    """The server listens only on a socket in its own folder."""
    folder = Path(tempfile.mkdtemp(dir="/run"))
    shutil.chown(folder, "nobody")
    shell(*AS_NOBODY, "initdb", "--no-sync", "--auth=trust", "--username=search", folder / "data", cwd=folder)
    programs.start(
        "postgres", *AS_NOBODY, "postgres", "-D", folder / "data", "-k", folder, "-h", "", cwd=folder
    )
    programs.until("postgres", lambda: "ready to accept" in programs.log("postgres"), "it was ready")
    with psycopg.connect(host=str(folder), user="search", dbname="postgres", autocommit=True) as connection:
        yield connection


def text(vector):
    return str(vector.tolist())


def cli(line):
    return run([*line.split(), "--quiet"])


def backfill_and_fit(database, rows):
    database.cursor().executemany(
        "UPDATE docs SET new = %s WHERE id = %s", [(text(NEW[at]), at) for at in rows]
    )
    with database.cursor().copy("COPY docs TO STDOUT CSV HEADER") as copy:
        Path("docs.csv").write_bytes(b"".join(copy))
    assert cli(f"migrate {INDEX} --out m.zarr --overwrite") == 0
    return sft_dask.load("m.zarr")


def hits(database, column, query, count=100):
    select = f"SELECT id, old::real[], new::real[] FROM docs ORDER BY {column} <=> %s LIMIT {count}"
    return tuple(zip(*database.execute(select, [text(query)]), strict=True))


def test_a_table_is_migrated_while_it_is_searched(database):
    database.execute(
        "CREATE EXTENSION vector; CREATE TABLE docs (id int PRIMARY KEY, old vector(32), new vector(48))"
    )
    database.cursor().executemany("INSERT INTO docs VALUES (%s, %s)", list(enumerate(map(text, OLD))))
    for column in ("old", "new"):
        database.execute(f"CREATE INDEX ON docs USING hnsw ({column} vector_cosine_ops)")
        np.save(f"{column}.npy", QUERIES[f"{column}_queries"])
    database.execute("SET hnsw.ef_search = 100; SET enable_seqscan = off")
    np.savetxt("qrels.txt", np.insert(QRELS, 1, 0, axis=1), "%d")
    gate = f"score m.zarr {INDEX} --old-queries old.npy --new-queries new.npy --qrels qrels.txt --at-least"

    migration = backfill_and_fit(database, range(0, 1500, 2))
    stored_ids = np.loadtxt("docs.csv", int, delimiter=",", skiprows=1, usecols=0)  # updates move rows
    exact = stored_ids[migration.search("docs.csv:old", "docs.csv:new", **QUERIES)]
    served = [
        migration.merge(hits(database, "old", old), hits(database, "new", new), old_query=old, new_query=new)
        for old, new in zip(*QUERIES.values(), strict=True)
    ]
    assert np.mean(served == exact) > 0.95
    assert (cli(f"{gate} 1.1"), cli(f"{gate} 2")) == (0, 3)

    flags = "--inverse --float32 --normalize --vector-column moved"
    assert cli(f"transform m.zarr docs.csv:old {flags} --out moved.csv") == 0
    database.execute("CREATE TABLE moved (id int, moved vector(48))")
    with database.cursor().copy("COPY moved FROM STDIN CSV HEADER") as copy:
        copy.write(Path("moved.csv").read_bytes())
    assert database.execute("SELECT avg(moved <=> new) FROM moved JOIN docs USING (id)").fetchone()[0] < 0.15

    backfill_and_fit(database, range(1, 1500, 2))
    assert cli(f"{gate} 1.1") == 0
    database.execute("ALTER TABLE docs DROP COLUMN old")
    best = "SELECT id FROM docs ORDER BY new <=> %s LIMIT 1"
    found = [database.execute(best, [text(query)]).fetchone()[0] for query in QUERIES["new_queries"]]
    assert np.mean(found == (QUERIES["new_queries"] @ NEW.T).argmax(axis=1)) > 0.95
