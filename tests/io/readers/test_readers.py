"""Opening checks what it can, and damage to a Zarr store is never read as numbers."""

import json
import pickle
import shutil

import dask
import dask.array as da
import numpy as np
import pandas as pd
import pytest
import zarr
from numcodecs import Blosc, Delta
from zarr.codecs import BloscCodec, BytesCodec, Crc32cCodec, ShardingCodec, TransposeCodec, ZstdCodec

from sft_dask.errors import DataWarning, InputError, PathError, StorageError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers import internals

X = np.random.default_rng(0).normal(size=(40, 6))


@pytest.fixture
def store(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 6))
    return tmp_path / "x.zarr"


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (X[0], "must be 2-D"),
        (X[None], "must be 2-D"),
        (X[:0], "empty"),
        (X[:, :0], "empty"),
        (X * 1j, "complex"),
        (X.astype(str), "must hold numbers"),
        ([[1, 2], [3]], "differ in length"),
        (None, "got None"),
        ({"a": 1}, "got dict"),
        (pd.DataFrame({"a": [1], "b": ["007"]}), "'b' is not numeric"),
        (pd.DataFrame({"when": pd.to_datetime(["2020-01-01"])}), "'when' is not numeric"),
        (pd.DataFrame({"code": pd.Categorical([1, 2])}), "'code' is not numeric"),
        (Input(X, label_column="y"), "no named columns"),
        (Input(pd.DataFrame({"a": [1]}), id_column="key"), "id_column is 'key'"),
    ],
)
def test_bad_features_name_the_argument(data, cause):
    with pytest.raises(InputError, match=f"X_target.*{cause}"):
        open_rows(data, "X_target")


@pytest.mark.parametrize(
    "labels",
    [
        ["a", np.nan, "b"],
        [1, None, 2],
        np.ma.array([1, 2, 3], mask=[0, 1, 0]),
        pd.Series(["a", None, "b"], dtype="category"),
        pd.Series([1, None, 2], dtype="Int64"),
    ],
)
def test_missing_labels(labels):
    with pytest.raises(InputError, match="y: the value in row 1 is missing"):
        open_column(labels, "y").read(0, 3)


def test_labels_may_be_one_column_but_not_two():
    assert open_column(np.array([[1], [2]]), "y").read(0, 2).tolist() == [1, 2]
    with pytest.raises(InputError, match="one value for each row"):
        open_column(X, "y")


@pytest.mark.parametrize("wrap", [lambda masked: masked, list, da.from_array])
def test_masks_are_kept(wrap):
    masked = np.ma.masked_equal(np.arange(12).reshape(4, 3), 7)
    with pytest.raises(InputError, match="NaN at row 2, column 1"):
        open_rows(wrap(masked), "X").read(0, 4)


def test_a_missing_path_is_not_created(tmp_path):
    with pytest.raises(PathError, match=r"X: .*typo.zarr does not exist"):
        open_rows(tmp_path / "typo.zarr", "X")
    assert not list(tmp_path.iterdir())


def test_relative_paths_survive_a_change_of_folder(store, monkeypatch):
    monkeypatch.chdir(store.parent)
    opened = [open_rows(data, "X") for data in ("x.zarr", zarr.open_array("x.zarr"), da.from_zarr("x.zarr"))]
    monkeypatch.chdir("/")
    for rows in opened:
        assert rows.reader.url == str(store)
        np.testing.assert_array_equal(rows.read(0, 40), X)


@pytest.mark.parametrize("policy", ["warn", "fill"])
@pytest.mark.parametrize("already_open", [False, True])
def test_a_store_that_cannot_be_seen_is_never_zeros(store, policy, already_open):
    if policy == "fill":
        (store / "c/3/0").unlink()
    rows = open_rows(Input(store, missing_chunks=policy), "X")
    if already_open:
        rows.read(0, 1)
    shutil.rmtree(store)
    for action in (lambda: rows.read(0, 40), rows.reader.check_visible):
        with pytest.raises(StorageError, match="cannot see"):
            action()


@pytest.mark.parametrize("inline", [False, True])
def test_derived_dask_arrays_watch_their_stores(store, inline):
    rows = open_rows(da.from_zarr(store, inline_array=inline)[:, :3] * 2, "X")
    before = rows.fingerprint()
    zarr.open_array(store)[3] = 0.5
    assert rows.fingerprint() != before
    shutil.rmtree(store)
    with pytest.raises(StorageError, match="cannot see"):
        rows.reader.check_visible()


@pytest.mark.parametrize("inline", [False, True])
def test_dask_still_shows_what_an_array_reads(store, inline):
    plain = da.from_zarr(store, inline_array=inline)
    derived = da.concatenate([plain.rechunk(7)[::2] + 1, plain.map_blocks(np.sin)])
    assert internals.plain_source(plain).shape == X.shape
    for array in (derived, *dask.optimize(derived)):
        assert internals.plain_source(array) is None
        assert [source.shape for source in internals.zarr_sources(array)][:1] == [X.shape]


def test_zarr_still_lists_a_store_that_the_caller_holds():
    array = zarr.create_array({}, shape=X.shape, dtype="f8", chunks=(10, 6))
    array[:30] = X[:30]
    with pytest.raises(StorageError, match="1 of the 4 chunks"):
        open_rows(array, "X")


def test_fingerprints_follow_rewrites_in_place(tmp_path):
    array = zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(10, 6), compressors=None)
    np.save(tmp_path / "x.npy", X)
    inputs = (tmp_path / "x.zarr", tmp_path / "x.npy")
    before = [open_rows(path, "X").fingerprint() for path in inputs]
    assert before == [open_rows(path, "X").fingerprint() for path in inputs]
    array[3] = -X[3]
    np.save(tmp_path / "x.npy", -X)
    assert not {open_rows(path, "X").fingerprint() for path in inputs} & set(before)


def test_absent_chunks_follow_the_policy(store):
    (store / "c/2/0").unlink()
    filled = np.where(np.arange(40)[:, None] // 10 == 2, 0, X)
    with pytest.raises(StorageError, match=r"X: 1 of the 4 chunks .* \(c/2/0\).*unlike.*--missing-chunks"):
        open_rows(store, "X")
    np.testing.assert_array_equal(open_rows(Input(store, missing_chunks="fill"), "X").read(0, 40), filled)
    with pytest.raises(StorageError, match="c/2/0"):
        open_rows(Input(store, missing_chunks="error"), "X")


@pytest.mark.parametrize(
    ("values", "chunks"),
    [(np.eye(40, 6), (10, 6)), (np.where(np.arange(6) < 3, X, 0), (10, 3)), (np.arange(40) // 20, (10,))],
    ids=["sparse", "empty columns", "sorted labels"],
)
def test_chunks_that_were_left_out_as_empty_are_read(tmp_path, values, chunks):
    zarr.create_array(tmp_path / "x", data=values, chunks=chunks)
    with pytest.warns(DataWarning, match="are read as 0"):
        opened = (open_rows if values.ndim == 2 else open_column)(tmp_path / "x", "X")
    np.testing.assert_array_equal(opened.read(0, 40), values)


def test_a_chunk_lost_after_opening(store):
    rows = open_rows(store, "X")
    (store / "c/2/0").unlink()
    with pytest.raises(StorageError, match="c/2/0 is absent"):
        rows.read(0, 40)


LAYOUTS = {
    "zstd": {},
    "raw": {"compressors": None},
    "blosc2": {"zarr_format": 2, "compressors": Blosc()},
    "blosc3": {"compressors": BloscCodec()},
    "shard-end": {"chunks": (5, 6), "shards": (20, 6)},
    "shard-start": {
        "chunks": (20, 6),
        "compressors": None,
        "serializer": ShardingCodec(chunk_shape=(5, 6), index_location="start"),
    },
}


BIG_ENDIAN = {"serializer": BytesCodec(endian="big")}
VALUE_LAYOUTS = LAYOUTS | {
    "big-endian": BIG_ENDIAN,
    "big-endian-raw": BIG_ENDIAN | {"compressors": None},
    "transposed": {"filters": [TransposeCodec(order=(1, 0))]},
    "checksummed": {"compressors": [ZstdCodec(), Crc32cCodec()]},
    "zstd2": {"zarr_format": 2},
    "fortran2": {"zarr_format": 2, "order": "F"},
    "delta2": {"zarr_format": 2, "filters": [Delta("<i4")]},
    "dotted": {"chunk_key_encoding": {"name": "default", "separator": "."}},
    "by-column": {"chunks": (7, 3)},
    "wider-than-the-rows": {"chunks": (7, 8)},
}


@pytest.mark.filterwarnings("ignore:::zarr")
@pytest.mark.parametrize("dtype", ["<i4", ">i4"])
@pytest.mark.parametrize("layout", VALUE_LAYOUTS)
def test_any_range_of_any_layout_reads_as_zarr_reads_it(tmp_path, layout, dtype):
    path, values = tmp_path / "x.zarr", (1000 * X).astype(dtype)
    zarr.create_array(path, data=values, **{"chunks": (7, 6), **VALUE_LAYOUTS[layout]})
    reader, array = open_rows(path, "X").reader, zarr.open_array(path, mode="r")
    for start, stop in [(0, 40), (0, 7), (8, 13), (6, 8), (13, 36), (35, 40), (30, 99), (9, 9)]:
        np.testing.assert_array_equal(reader.read(start, stop), array[start:stop])


@pytest.mark.parametrize("height", [5, 20])
def test_a_chunk_of_another_size_is_damage(store, tmp_path, height):
    zarr.create_array(tmp_path / "other.zarr", data=X, chunks=(height, 6))
    shutil.copy(tmp_path / "other.zarr/c/1/0", store / "c/1/0")
    with pytest.raises(StorageError, match="damaged"):
        open_rows(store, "X").read(10, 20)


@pytest.mark.filterwarnings("ignore:::zarr")
@pytest.mark.parametrize("span", [(0, 40), (15, 20)])
@pytest.mark.parametrize("lost", [1, 240, 10**6])
@pytest.mark.parametrize("layout", LAYOUTS)
def test_truncated_chunks(tmp_path, layout, lost, span):
    path = tmp_path / "x.zarr"
    zarr.create_array(path, data=X, **{"chunks": (20, 6), **LAYOUTS[layout]})
    chunk = path / ("0.0" if layout == "blosc2" else "c/0/0")
    chunk.write_bytes(chunk.read_bytes()[:-lost])
    with pytest.raises(StorageError, match=r"x\.zarr.*truncated"):
        open_rows(path, "X").read(*span)


def test_failed_checksum(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(20, 6), compressors=Crc32cCodec())
    chunk = tmp_path / "x.zarr/c/1/0"
    chunk.write_bytes(b"?" + chunk.read_bytes()[1:])
    with pytest.raises(StorageError, match=r"x\.zarr.*checksum"):
        open_rows(tmp_path / "x.zarr", "X").read(0, 40)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"shape": [10**18, 6]}, "absurd"),
        ({"shape": [10**11, 6]}, "hard to believe"),
        ({"shape": [-5, 6]}, "negative"),
        ({"codecs": [{"name": "bytes", "configuration": {"endian": "little"}}, {"name": "zip9"}]}, "zip9"),
    ],
)
def test_bad_metadata(store, change, cause):
    metadata = store / "zarr.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | change))
    with pytest.raises((InputError, StorageError), match=rf"x\.zarr.*{cause}"):
        open_rows(store, "X")


def test_a_pickle_codec_is_never_run(tmp_path):
    zarr.create_array(tmp_path / "y.zarr", shape=(2,), dtype=str, zarr_format=2)[:] = ["a", "b"]
    metadata = tmp_path / "y.zarr/.zarray"
    filters = [{"id": "vlen-utf8"}, {"id": "pickle"}]
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"filters": filters}))
    with pytest.raises(InputError, match="could run code"):
        open_column(tmp_path / "y.zarr", "y")


def test_chunk_rows_is_the_smallest_unit(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=X, chunks=(5, 6), shards=(20, 6))
    assert open_rows(tmp_path / "x.zarr", "X").reader.chunk_rows == 5


def test_pickling_leaves_a_writable_zip_store_alone(tmp_path):
    with zarr.storage.ZipStore(tmp_path / "x.zip", mode="w") as zipped:
        rows = pickle.loads(pickle.dumps(open_rows(zarr.create_array(zipped, data=X), "X")))
    for opened in (rows, open_rows(tmp_path / "x.zip", "X")):
        np.testing.assert_array_equal(opened.read(0, 40), X)


@pytest.mark.filterwarnings("ignore")
def test_stores_written_by_other_libraries(shared_data):
    refusals = {
        "v2_sample": r"16, 16, 16",
        "sharding_index_location_end": "must be 2-D",
        "sharding_index_location_start": "must be 2-D",
        "array_write_read.zarr": "NaN at row 0",
        "array_zfpy.zarr": "codec.*zfpy",
        "bitround_float32.zarr": "codec.*bitround|must be 2-D",
    }
    stores = sorted((shared_data / "zarr_public").glob("*/*"))
    assert len(stores) > len(refusals)
    for path in stores:
        if path.name in refusals:
            with pytest.raises((InputError, StorageError), match=refusals[path.name]):
                open_rows(path, "X").read(0, 10)
        else:
            side = 8 if path.name.startswith("sharded") else 10
            np.testing.assert_array_equal(open_rows(path, "X").read(0, side).ravel(), np.arange(side**2))
