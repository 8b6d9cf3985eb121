"""Vectors as stores keep them, in a table whose column `new` is half filled."""

import json
import pickle
from dataclasses import replace

import dask.dataframe as dd
import lance
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sft_dask.errors import InputError, StorageError
from sft_dask.io.aligning import match_pairs, without_null_vectors
from sft_dask.io.inputs import open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers.text import delimited, json_lines, lines, notes

RNG = np.random.default_rng(0)
OLD, NEW = (RNG.normal(size=(12, width)).round(5).astype("f4") for width in (30, 4))
MADE = np.arange(12) % 3 > 0
MADE[:6] = False
IDS = [f"doc{row}" for row in range(12)]
FRAME = pd.DataFrame(
    {"id": IDS, "text": 'a, "b"', "old": list(OLD), "new": pd.Series(list(NEW)).where(MADE, None)}
)
TABLE = pa.Table.from_pandas(FRAME)


def as_text(spell):
    return FRAME.assign(**{name: FRAME[name].map(spell, na_action="ignore") for name in ("old", "new")})


PGVECTOR = as_text(lambda vector: f"[{','.join(map(str, vector))}]")
FIXED = TABLE.set_column(3, "new", TABLE["new"].cast(pa.list_(pa.float32(), 4)))
SAVES = {
    "parquet": lambda path: pq.write_table(TABLE, path, row_group_size=5),
    "parquet of text": PGVECTOR.to_parquet,
    "pgvector": lambda path: PGVECTOR.to_csv(path, index=False),
    "copy": lambda path: PGVECTOR.to_csv(path, index=False, sep="\t", na_rep="\\N"),
    "postgres arrays": lambda path: as_text(lambda v: str(v.tolist()).translate({91: "{", 93: "}"})).to_csv(
        path
    ),
    "pandas arrays": FRAME.to_csv,
    "pandas lists": as_text(list).to_csv,
    "json lines": lambda path: FRAME.to_json(path, orient="records", lines=True),
    "lance": lambda path: lance.write_dataset(FIXED, path, max_rows_per_file=5),
}
HELD = {"frame": FRAME, "arrow": FIXED, "dask": dd.from_pandas(PGVECTOR.iloc[::-1], npartitions=1)}


def read(opened, start=0):
    return opened.read(start, opened.n_rows)


@pytest.mark.parametrize("form", [*SAVES, *HELD])
def test_a_half_filled_table(tmp_path, monkeypatch, form):
    for module, name in ((delimited, "BLOCK_BYTES"), (json_lines, "BLOCK_BYTES"), (notes, "TAIL_CHARACTERS")):
        monkeypatch.setattr(module, name, 100)
    data = HELD.get(form, tmp_path / "table")
    if form in SAVES:
        SAVES[form](data)
    old, new = (open_rows(Input(data, array=name, id_column="id"), name) for name in ("old", "new"))
    np.testing.assert_allclose(read(pickle.loads(pickle.dumps(old)), 3), OLD[3:], rtol=1e-6)
    np.testing.assert_allclose(
        read(replace(new, allow_missing=True), 4), np.where(MADE[:, None], NEW, np.nan)[4:], rtol=1e-6
    )
    assert (read(new.ids).tolist(), old.feature_names) == (IDS, None)
    with pytest.raises(InputError, match="new has no vector in row 0"):
        read(new)
    np.testing.assert_allclose(read(without_null_vectors(new)), NEW[MADE], rtol=1e-6)
    np.testing.assert_allclose(read(match_pairs(old, new)[0]), OLD[MADE], rtol=1e-6)
    with pytest.raises(InputError, match=r"vectors in 'old', 'new'.*:old"):
        open_rows(data, "X")


@pytest.mark.parametrize("form", ["pgvector", "json lines"])
def test_a_column_that_is_empty_in_the_first_lines(tmp_path, monkeypatch, form):
    monkeypatch.setattr(lines, "HEAD_BYTES", 100)
    SAVES[form](tmp_path / "table")
    np.testing.assert_allclose(read(without_null_vectors(open_rows(f"{tmp_path}/table:new", "X"))), NEW[MADE])


def test_a_lance_table_is_read_as_it_was_when_opened(tmp_path):
    rows = open_rows(f"{lance.write_dataset(FIXED, tmp_path).uri}:old", "X")
    lance.dataset(tmp_path).delete("id = 'doc0'")
    np.testing.assert_array_equal(read(rows), OLD)


@pytest.mark.parametrize("column", [TABLE["old"], TABLE["old"].chunk(0), FRAME["old"], PGVECTOR["old"]])
def test_a_bare_column(column):
    np.testing.assert_allclose(read(open_rows(column, "X")), OLD, rtol=1e-6)


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("[1, 2]\n[3, 4.5]\n", [[1, 2], [3, 4.5]]),
        ("7\t[1,2]\n8\t[3,4]\n", [[1, 2], [3, 4]]),
        ('{"id": 1, "vector": {"dense": [1, 2]}}\n', [[1, 2]]),
        ('{"id": 1, "a": 1, "b": 2.5}\n', [[1, 2.5]]),
        ("id,bits\n1," + "01" * 32, [[-1, 1] * 32]),
    ],
)
@pytest.mark.filterwarnings("ignore:.*left out")
def test_other_spellings(tmp_path, content, expected):
    (tmp_path / "a").write_text(content)
    assert read(open_rows(tmp_path / "a", "X")).tolist() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (pd.DataFrame({"v": [np.ones(2000)]}).to_csv(), "NumPy shortened it"),
        ('id,v\n1,"[1,2]"\n2,"[1,2,3]"\n', "row 1 of 'v'.*3 numbers, and others have 2"),
        ('{"v": [1, 2]}\n{"v": [1, 2\n', "line 2 is not JSON"),
        (json.dumps([{"v": [1, 2]}]), "one JSON document"),
    ],
)
def test_faults_are_named(tmp_path, content, message):
    (tmp_path / "a").write_text(content)
    with pytest.raises(InputError, match=message):
        open_rows(tmp_path / "a", "X")


def test_fvecs(tmp_path):
    content = b"".join(np.int32(30).tobytes() + row.tobytes() for row in OLD)
    (tmp_path / "a.fvecs").write_bytes(content)
    np.testing.assert_array_equal(read(open_rows(tmp_path / "a.fvecs", "X"), 2), OLD[2:])
    (tmp_path / "a.fvecs").write_bytes(content[:-4])
    with pytest.raises(StorageError, match="truncated"):
        open_rows(tmp_path / "a.fvecs", "X")


def test_packed_bits_are_told_from_quantised_vectors():
    vectors = RNG.normal(size=(300, 20)) @ RNG.normal(size=(20, 128))
    packed = np.packbits(vectors > 0, axis=1)
    as_bytes = pd.Series([row.tobytes() for row in packed])
    for data in (packed, (packed - 128).view("i1"), pa.array(list(packed)), as_bytes):
        with pytest.raises(InputError, match="packed bits"):
            open_rows(data, "X")
    quantised = (vectors * 10).clip(-128, 127).astype("i1")
    np.testing.assert_array_equal(read(open_rows(quantised, "X")), quantised)
