"""One data set, saved in every form, reads as the same rows, labels and ids."""

import functools
import gzip
import http.server
import pickle
import shutil
import threading
import traceback
import warnings

import anndata
import dask.array as da
import dask.dataframe as dd
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr
from scipy import sparse
from scipy.io import savemat
from sklearn.datasets import dump_svmlight_file

from sft_dask.cli.options import as_input
from sft_dask.errors import InputError, PathError, StorageError
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.options import Input
from sft_dask.io.readers import spool
from sft_dask.io.readers.matrices import numpy_files
from sft_dask.io.readers.tables import arrow
from sft_dask.numerics.row_blocks import dense

pytestmark = pytest.mark.filterwarnings("ignore:::zarr", "ignore:::anndata", "ignore:::xarray")

X = np.random.default_rng(0).integers(-4, 40, (60, 5)) / 4
NAMES = ("a", "b", "größe", "d", "e")
Y = np.arange(60) % 3
TEXT = np.array(["007", "=A1", "New York"])[Y]
IDS = np.array([f"r{row}" for row in range(60)])
FRAME = pd.DataFrame(X, columns=NAMES)
TABLE = FRAME.assign(kind=TEXT, key=IDS)
FORMS = {}


def form(name, suffix="", named=False):
    """Register a way to save X to the file `name`, which may return something else to open."""

    def register(save):
        FORMS[name + suffix] = (name, save, suffix, named)

    return register


def in_zarr(path, **options):
    zarr.create_array(path, data=X, **options)


def in_group(path):
    group = zarr.open_group(path)
    group.create_array("deep/x", data=X)
    group.create_array("y", data=Y + 1)


def in_zip(path):
    with zarr.storage.ZipStore(path, mode="w") as store:
        zarr.create_array(store, data=X, chunks=(16, 5))


def zipped_folder(path):
    in_zarr(path.parent / "inner.zarr")
    shutil.make_archive(path.with_suffix(""), "zip", path.parent, "inner.zarr")


def packed(values=X):
    data = xr.Dataset({"x": (("row", "feature"), values)}, {"feature": np.array(NAMES, object), "row": Y + 1})
    data.x.encoding = {"dtype": "int16", "scale_factor": 0.25, "add_offset": 3.0, "_FillValue": -999}
    return data


def annotated(matrix):
    obs = pd.DataFrame({"kind": pd.Categorical(TEXT)}, index=IDS)
    anndata.settings.allow_write_nullable_strings = True
    return anndata.AnnData(matrix, obs=obs, var=pd.DataFrame(index=NAMES))


def in_hdf5(path, **options):
    with h5py.File(path, "w") as file:
        file.create_dataset("set/x", data=X, **options)
        file["y"] = TEXT.astype(object)


def in_matlab_73(path):
    with h5py.File(path, "w", userblock_size=512) as file:
        file["x"], file["y"] = X.T, Y[None].astype(float)
    with path.open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file")


def in_parts(path):
    dd.from_pandas(FRAME, npartitions=12).to_parquet(path)
    (path / "_SUCCESS").touch()


def of_zarr(wrap):
    return lambda path: in_zarr(path, chunks=(7, 5)) or wrap(path)


form("3.zarr")(functools.partial(in_zarr, chunks=(7, 5)))
form("2.zarr")(functools.partial(in_zarr, chunks=(7, 5), zarr_format=2, order="F"))
form("sharded.zarr")(functools.partial(in_zarr, chunks=(4, 5), shards=(16, 5)))
form("columns.zarr")(functools.partial(in_zarr, chunks=(60, 1)))
for member in ("", "/deep/x", ":deep/x"):
    form("group.zarr", member)(in_group)
form("store.zip")(in_zip)
form("folder.zip")(zipped_folder)
form("xarray2.zarr", named=True)(lambda path: packed().to_zarr(path, zarr_format=2) and None)
form("xarray3.zarr", "/x", named=True)(lambda path: packed().to_zarr(path, zarr_format=3) and None)
form("dense.ad.zarr", named=True)(lambda path: annotated(X).write_zarr(path))
form("csr.ad.zarr", "/X", named=True)(lambda path: annotated(sparse.csr_matrix(X)).write_zarr(path))
form("csc.h5ad", named=True)(lambda path: annotated(sparse.csc_matrix(X)).write_h5ad(path))
form("csr.h5ad", named=True)(lambda path: annotated(sparse.csr_matrix(X)).write_h5ad(path))
form("c.npy")(lambda path: np.save(path, X.astype("f2")))
form("fortran.npy")(lambda path: np.save(path, np.asfortranarray(X.astype(">f8"))))
form("one.npz")(lambda path: np.savez(path, x=X, y=Y))
form("two.npz", ":x")(lambda path: np.savez_compressed(path, x=X, other=-X))
form("csr.npz")(lambda path: sparse.save_npz(path, sparse.csr_array(X)))
form("coo.npz")(lambda path: sparse.save_npz(path, sparse.coo_array(X)))
form("5.mat")(lambda path: savemat(path, {"x": X, "y": Y[:, None], "note": "text"}))
form("sparse.mat")(lambda path: savemat(path, {"x": sparse.csc_array(X)}, do_compression=True))
form("73.mat")(in_matlab_73)
form("plain.h5")(in_hdf5)
form("chunked.h5", "/set/x")(functools.partial(in_hdf5, chunks=(7, 2), compression="gzip"))
form("a.parquet", named=True)(lambda path: FRAME.set_index(IDS).to_parquet(path, row_group_size=7))
form("parts", named=True)(in_parts)
form("vectors.parquet", ":v")(lambda path: pq.write_table(pa.table({"t": TEXT, "v": list(X)}), path))
form("a.csv", named=True)(lambda path: FRAME.to_csv(path))
form("a.tsv", named=True)(lambda path: FRAME.to_csv(path, sep="\t", index=False))
for ending in ("gz", "bz2", "xz"):
    form(f"a.csv.{ending}", named=True)(lambda path: FRAME.to_csv(path, index=False))
form("a.txt")(lambda path: np.savetxt(path, X))
form("0.svm")(lambda path: dump_svmlight_file(X, Y, str(path)))
form("1.svm")(lambda path: dump_svmlight_file(X, Y, str(path), zero_based=False, comment="made here"))
form("list")(lambda _: X.tolist())
form("scipy")(lambda _: sparse.csc_matrix(X))
form("frame", named=True)(lambda _: FRAME)
form("nullable-frame", named=True)(lambda _: FRAME.convert_dtypes())
form("arrow", named=True)(lambda _: pa.table(FRAME))
form("dask-frame", named=True)(lambda _: dd.from_pandas(FRAME, npartitions=3))
form("dask")(lambda _: da.from_array(X, chunks=(7, 2)))
form("dask-unknown")(lambda _: da.from_array(np.r_[X, X], 7)[da.arange(120, chunks=7) < 60])
form("zarr-in-memory")(lambda _: zarr.array(X))
form("object.zarr")(of_zarr(zarr.open_array))
form("from.zarr")(of_zarr(da.from_zarr))
form("derived.zarr")(of_zarr(lambda path: da.from_zarr(path) + 0))


def saved(folder, key):
    name, save, suffix, _ = FORMS[key]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        made = save(folder / name)
    return f"{folder / name}{suffix}" if made is None else made


def values(column):
    return column.read(0, column.n_rows).tolist()


@pytest.mark.parametrize("key", FORMS)
def test_every_form_reads_the_same(tmp_path, key):
    rows = open_rows(saved(tmp_path, key), "X")
    rows.reader.check_visible()
    assert rows.feature_names == (NAMES if FORMS[key][3] else None)
    assert rows.fingerprint() == rows.fingerprint()
    for copy in (rows, pickle.loads(pickle.dumps(rows))):
        blocks = [dense(copy.read(*span)) for span in ((0, 1), (1, 14), (14, 45), (45, 60))]
        np.testing.assert_array_equal(np.vstack(blocks), X)


@pytest.mark.parametrize("key", ["csr.ad.zarr/X", "csc.h5ad", "csr.npz", "sparse.mat", "1.svm", "scipy"])
def test_sparse_stays_sparse(tmp_path, key):
    rows = open_rows(saved(tmp_path, key), "X")
    assert sparse.issparse(rows.read(3, 9))
    assert rows.reader.density == pytest.approx(np.mean(X != 0))


def test_workers_read_stored_forms_themselves(tmp_path, client):
    keys = ["2.zarr", "store.zip", "csr.h5ad", "fortran.npy", "parts", "from.zarr", "xarray2.zarr"]
    for key in keys:
        rows = open_rows(saved(tmp_path, key), "X")
        assert rows.reader.url is not None
        assert len(pickle.dumps(rows)) < 2500
        np.testing.assert_array_equal(dense(client.submit(rows.read, 5, 50).result()), X[5:50])


@pytest.mark.parametrize(
    ("key", "labels"),
    [
        ("group.zarr", Y + 1),
        ("one.npz", Y),
        ("5.mat", Y),
        ("73.mat", Y),
        ("plain.h5", TEXT),
        ("csr.h5ad", TEXT),
        ("dense.ad.zarr", TEXT),
        ("1.svm", Y),
    ],
)
def test_labels_are_found_beside_the_features(tmp_path, key, labels):
    found = values(open_column(Input(saved(tmp_path, key), missing_chunks="fill"), "y"))
    assert found == labels.tolist()
    assert type(found[0]) is type(labels.tolist()[0])


@pytest.mark.parametrize("kind", ["frame", "dask", "csv", "parquet", "npz", "mat", "anndata"])
def test_label_and_id_columns(tmp_path, kind):
    data, id_column = tmp_path / f"table.{kind}", "key"
    if kind == "frame":
        data = TABLE.set_index("key").astype({"kind": "category"})
    elif kind == "dask":
        data = dd.from_pandas(TABLE, npartitions=3)
    elif kind == "npz":
        np.savez(data, x=X, kind=TEXT, key=IDS)
    elif kind == "mat":
        savemat(data, {"x": X, "kind": TEXT.astype(object), "key": IDS})
    elif kind == "anndata":
        annotated(X).write_h5ad(data)
        id_column = "index"
    else:
        getattr(TABLE, f"to_{kind}")(data)
    table = Input(data, label_column="kind", id_column=id_column)
    rows, column = open_rows(table, "X"), open_column(table, "y")
    np.testing.assert_array_equal(rows.read(0, 60), X)
    assert values(rows.labels) == values(column) == TEXT.tolist()
    assert values(rows.ids) == values(column.ids) == IDS.tolist()


@pytest.mark.parametrize("index", [FRAME.index, IDS])
def test_the_last_column_is_not_the_index(tmp_path, index):
    table = FRAME.assign(kind=Y).set_index(index)
    table.to_parquet(tmp_path / "a.parquet")
    for data in (table, tmp_path / "a.parquet"):
        rows = open_rows(Input(data, label_column=-1, ignore_columns=-2), "X")
        assert (rows.feature_names, values(rows.labels)) == (NAMES[:-1], Y.tolist())


def test_shared_flags_apply_only_where_they_fit(tmp_path):
    np.savez(tmp_path / "study.npz", source=X, pairs=X[:9], y=Y)
    flags = {"label_column": "y", "workers": 2}
    assert values(open_rows(as_input(f"{tmp_path}/study.npz:source", flags), "X").labels) == Y.tolist()
    assert open_rows(as_input(f"{tmp_path}/study.npz:pairs", flags), "X").labels is None
    assert open_rows(as_input(FRAME, flags), "X").labels is None
    with pytest.raises(InputError, match="label_column is 'y'"):
        open_rows(as_input(FRAME, flags, require=("label_column",)), "X")


def test_a_partition_folder_can_be_the_labels(tmp_path):
    FRAME.assign(digit=Y).to_parquet(tmp_path / "set", partition_cols=["digit"])
    rows = open_rows(Input(tmp_path / "set", label_column="digit"), "X")
    np.testing.assert_array_equal(rows.read(0, 60), X[np.argsort(Y, kind="stable")])
    assert values(rows.labels) == sorted(Y)


@pytest.mark.parametrize("key", ["one.npz", "two.npz:x", "csr.npz", "a.parquet", "a.csv", "1.svm"])
def test_large_files_are_staged_or_read_in_place(tmp_path, monkeypatch, key):
    for module in (numpy_files, arrow, spool):
        monkeypatch.setattr(module, "MEMORY_BYTES", 100)
    for module in ("matrices.numpy_files", "tables.arrow", "text.delimited", "text.svmlight"):
        monkeypatch.setattr(f"sft_dask.io.readers.{module}.BLOCK_BYTES", 200)
    rows = open_rows(saved(tmp_path, key), "X")
    np.testing.assert_array_equal(dense(rows.read(3, 58)), X[3:58])


def test_urls(tmp_path):
    class Quiet(http.server.SimpleHTTPRequestHandler):
        def log_message(self, *_):
            pass

    server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(Quiet, directory=tmp_path))
    threading.Thread(target=server.serve_forever, daemon=True).start()
    base = f"http://127.0.0.1:{server.server_port}"
    try:
        for key in ("3.zarr", "group.zarr/deep/x", "a.csv", "c.npy", "a.parquet", "two.npz:x"):
            saved(tmp_path, key)
            for url in (f"{base}/{key}", f"file://{tmp_path}/{key}"):
                np.testing.assert_array_equal(open_rows(url, "X").read(9, 60), X[9:], err_msg=url)
        (tmp_path / "3.zarr/c/1/0").unlink()
        with pytest.raises(StorageError, match="c/1/0"):
            open_rows(f"{base}/3.zarr", "X").read(0, 60)
        with pytest.raises(PathError, match="does not exist"):
            open_rows(f"{base}/nothing.npy", "X")
        (tmp_path / "c.npy").write_bytes(b"\x93NUMPY?")
        for url in (f"{base}/{name}?signature=hunter2" for name in ("c.npy", "nothing.npy")):
            with pytest.raises(StorageError) as caught:
                open_rows(url, "X")
            assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    finally:
        server.shutdown()
        server.server_close()


@pytest.mark.parametrize("zarr_format", [2, 3])
def test_xarray_fill_values_are_missing(tmp_path, zarr_format):
    holed = X.copy()
    holed[7, 2] = np.nan
    packed(holed).to_zarr(tmp_path / "x.zarr", zarr_format=zarr_format)
    with pytest.raises(InputError, match=r"NaN at row 7, column 2 \('größe'\)"):
        open_rows(tmp_path / "x.zarr", "X").read(0, 60)


def test_missing_category_is_not_the_last_one(tmp_path):
    data = annotated(X)
    data.obs.iloc[4, 0] = np.nan
    data.write_h5ad(tmp_path / "a.h5ad")
    with pytest.raises(InputError, match="row 4 is missing"):
        values(open_column(f"{tmp_path}/a.h5ad:obs/kind", "y"))


def test_several_arrays_are_listed(tmp_path):
    path = saved(tmp_path, "two.npz:x").removesuffix(":x")
    with pytest.raises(InputError, match=r"X: .*several arrays.*'x', 'other'.*two.npz:x"):
        open_rows(path, "X")
    with pytest.raises(PathError, match=r"no array 'z'.*'x', 'other'"):
        open_rows(f"{path}:z", "X")


@pytest.mark.parametrize(
    "key", ["c.npy", "one.npz", "csr.npz", "5.mat", "plain.h5", "a.parquet", "store.zip", "a.csv.gz"]
)
def test_truncated_files_are_named(tmp_path, key):
    path = tmp_path / key
    saved(tmp_path, key)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(StorageError, match=key):
        open_rows(path, "X").read(0, 60)


def test_pickles_are_never_opened(tmp_path):
    np.save(tmp_path / "y.npy", TEXT.astype(object))
    FRAME.to_pickle(tmp_path / "x.pkl")
    for name in ("y.npy", "x.pkl"):
        with pytest.raises(InputError, match="could run code"):
            open_column(tmp_path / name, "y")


def test_sparse_indices_out_of_range_are_refused(tmp_path):
    matrix = sparse.csr_array(X)
    matrix.indices[5] = 10**6
    sparse.save_npz(tmp_path / "x.npz", matrix)
    with pytest.raises(StorageError, match="damaged"):
        open_rows(tmp_path / "x.npz", "X").read(0, 60)


def test_unwritten_hdf5_chunks(tmp_path):
    with h5py.File(tmp_path / "x.h5", "w") as file:
        file.create_dataset("x", X.shape, "f8", chunks=(20, 5))[:40] = X[:40]
    with pytest.raises(StorageError, match="1 of the 3 chunks"):
        open_rows(tmp_path / "x.h5", "X")


def test_files_that_hold_no_table(tmp_path):
    (tmp_path / "noise").write_bytes(np.random.default_rng(0).bytes(4000))
    (tmp_path / "noise.gz").write_bytes(gzip.compress(b"\1\2\xff\xfd\0" * 9))
    FRAME.to_feather(tmp_path / "a")
    for name, cause in (("noise", "not text"), ("noise.gz", "not text"), ("a", "Feather"), ("", "folder")):
        with pytest.raises((InputError, StorageError), match=cause):
            open_rows(tmp_path / name, "X")
