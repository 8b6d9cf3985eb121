"""Random tables, written by each format's own library, read as that library reads them."""

import gzip
import inspect
from dataclasses import replace

import anndata
import h5py
import hdf5storage
import mudata
import netCDF4
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
from cells import LAYOUTS, random_cells, save_014, saved_cells
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.labels import missing_labels
from sft_dask.io.options import Input
from sft_dask.io.rows import flat_values
from sft_dask.numerics.row_blocks import dense

pytestmark = pytest.mark.filterwarnings(
    "ignore:::zarr", "ignore:::anndata", "ignore:::mudata", "ignore:::xarray", "ignore:.*chunks of"
)
SEEDS = st.integers(0, 2**32)


def numbers(rows):
    return dense(replace(rows, allow_missing=True).read(0, rows.n_rows))


def known(column):
    """Return the values, with None for a missing one."""
    values, missing = flat_values(column.reader.read(0, column.n_rows)), missing_labels(column)
    missing = np.zeros(len(values), bool) if missing is None else missing
    found = iter(column.finish(values[~missing], 0).tolist())
    return [None if absent else next(found) for absent in missing]


def as_list(series):
    return [None if pd.isna(value) else value for value in series.astype(object)]


def check_cells(address, cells):
    parts = {
        "X": (cells.X, cells.var_names),
        "layers/counts": (cells.layers["counts"], cells.var_names),
        "raw/X": (cells.raw.X, cells.raw.var_names),
        "obsm/X_pca": (cells.obsm["X_pca"], ()),
    }
    for part, (values, names) in parts.items():
        rows = open_rows(address(part, label_column="kind"), "X")
        values = values if sparse.issparse(values) else values[:]
        np.testing.assert_array_equal(numbers(rows), dense(values))
        assert (rows.reader.density is not None) == sparse.issparse(values)
        assert list(rows.feature_names or ()) == list(names)
        assert known(rows.labels) == as_list(cells.obs["kind"])
        assert known(rows.held_ids) == list(cells.obs_names)
    assert known(open_rows(address("obsm/X_pca", id_column="index"), "X").ids) == list(cells.obs_names)
    donors = open_column(address("obs/donor"), "y")
    assert (known(donors), known(donors.held_ids)) == (list(cells.obs["donor"]), list(cells.obs_names))


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize(("seed", "wrap"), [(0, np.asarray), (1, sparse.csr_matrix), (2, sparse.csc_matrix)])
def test_anndata_files(tmp_path, layout, seed, wrap):
    prefix, cells = saved_cells(random_cells(seed, wrap), tmp_path, layout)
    check_cells(lambda part, **options: Input(prefix + part, **options), cells)


@pytest.mark.parametrize("layout", ["made.h5ad", "own.h5ad", "own.zarr"])
def test_anndata_files_that_number_their_columns(tmp_path, layout):
    cells, path = random_cells(1, sparse.csr_matrix), tmp_path / layout
    if layout == "made.h5ad":
        save_014(cells, path)
    elif "compat" not in inspect.signature(cells.write_h5ad).parameters:
        pytest.skip("anndata writes this layout from version 0.14")
    else:
        (cells.write_h5ad if layout == "own.h5ad" else cells.write_zarr)(path, compat="0.14")
    check_cells(lambda part, **options: Input(f"{path}:{part}", **options), cells)


@pytest.mark.parametrize(("dtype", "mark", "value"), [("i2", 1e20, 0), ("u1", -9999, 241), ("i2", 2.5, 2)])
def test_a_mark_that_the_type_cannot_hold_marks_nothing(tmp_path, dtype, mark, value):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("X", data=np.full((2, 2), value, dtype)).attrs["missing_value"] = mark
    assert numbers(open_rows(tmp_path / "a.h5", "X")).tolist() == [[value, value]] * 2


@settings(max_examples=8)
@given(SEEDS, st.sampled_from([np.asarray, sparse.csr_matrix, sparse.csc_matrix]), st.booleans())
def test_anndata_objects(seed, wrap, is_view):
    cells = random_cells(seed, wrap)[::-1] if is_view else random_cells(seed, wrap)
    check_cells(lambda part, **options: Input(cells, array=part, **options), cells)


@pytest.mark.parametrize("wrap", [np.asarray, sparse.csr_matrix])
def test_a_backed_anndata_is_streamed_from_its_file(tmp_path, wrap):
    cells = random_cells(0, wrap)
    cells.write_h5ad(tmp_path / "a.h5ad")
    backed = anndata.read_h5ad(tmp_path / "a.h5ad", backed="r")
    check_cells(lambda part, **options: Input(backed, array=part, **options), cells)
    assert open_rows(backed, "X").reader.url == str(tmp_path / "a.h5ad")


def test_the_shared_obs_of_a_mudata_follows_the_cells_of_each_modality(tmp_path):
    _, cells = saved_cells(random_cells(0), tmp_path, "a.h5mu")
    for data in (tmp_path / "a.h5mu", mudata.read_h5mu(tmp_path / "a.h5mu")):
        for modality, order in (("rna", 1), ("adt", -1)):
            rows = open_rows(Input(data, array=f"mod/{modality}", label_column="shared"), "X")
            assert known(rows.labels) == as_list(cells.obs["kind"])[::order]


def test_a_table_in_obsm_keeps_its_names(tmp_path):
    cells = random_cells(0)
    cells.obsm["protein"] = pd.DataFrame(cells.obsm["X_pca"], cells.obs_names, ["CD3", "CD4", "CD8"])
    cells.write_h5ad(tmp_path / "a.h5ad")
    for data in (cells, tmp_path / "a.h5ad"):
        rows = open_rows(Input(data, array="obsm/protein", id_column="index"), "X")
        assert (rows.feature_names, known(rows.ids)) == (("CD3", "CD4", "CD8"), list(cells.obs_names))
        np.testing.assert_array_equal(numbers(rows), cells.obsm["X_pca"])


CF_ATTRIBUTES = st.fixed_dictionaries(
    {},
    optional={
        "scale_factor": st.sampled_from([0.25, np.float32(2)]),
        "add_offset": st.just(-3.5),
        "missing_value": st.just(7),
        "valid_range": st.just([2, 90]),
        "valid_min": st.just(5),
    },
)


@settings(max_examples=40)
@given(
    SEEDS,
    st.sampled_from(["i2", ">i2", "u2", "i4", "i8", "f4", ">f8"]),
    st.sampled_from([None, 9, False]),
    CF_ATTRIBUTES,
    st.sampled_from(["NETCDF4", "NETCDF3_64BIT_OFFSET"]),
)
def test_netcdf_files(tmp_path_factory, seed, dtype, fill, attributes, version):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("netcdf") / "a.nc"
    is_classic = version != "NETCDF4"
    dtype = np.dtype({"u2": "i2", "i8": "i4"}.get(dtype, dtype.lstrip(">")) if is_classic else dtype)
    ids = rng.permutation(9) + (10 if is_classic else 2**60)
    with netCDF4.Dataset(path, "w", format=version) as file:
        file.createDimension("row", 9)
        file.createDimension("band", 4)
        endian = "big" if dtype.byteorder == ">" else "native"
        stored = file.createVariable("X", dtype, ("row", "band"), fill_value=fill, endian=endian)
        stored[:] = np.ma.array(rng.integers(0, 100, (9, 4)), mask=rng.random((9, 4)) < 0.1)
        for name, value in attributes.items():
            stored.setncattr(
                name, value if name in ("scale_factor", "add_offset") else np.array(value, dtype.name)
            )
        file.createVariable("row", "i4" if is_classic else "i8", ("row",), fill_value=-1)[:] = ids
        file.createVariable("band", "f4", ("band",))[:] = [1100, 1102.5, 1105.1, 1090]
        file.createVariable("kind", "i2", ("row",))[:] = np.ma.masked_equal(np.arange(9) % 3, 2)
    rows = open_rows(Input(path, label_column="kind"), "X")
    with netCDF4.Dataset(path) as file:
        np.testing.assert_allclose(numbers(rows), file["X"][:].astype(float).filled(np.nan), rtol=1e-6)
        assert known(rows.labels) == known(open_column(path, "y")) == file["kind"][:].tolist()
    assert known(rows.held_ids) == ids.tolist()
    assert rows.feature_names == ("1100", "1102.5", "1105.1", "1090")


@pytest.mark.parametrize("store", ["netcdf", "zarr2", "zarr3", "memory", "lazy"])
@pytest.mark.parametrize(
    "encoding",
    [
        {},
        {"dtype": "i1", "_Unsigned": "true", "_FillValue": -1},
        {"dtype": "u1", "_Unsigned": "false", "scale_factor": 2, "add_offset": 200, "_FillValue": 127},
        {"dtype": "f4", "_FillValue": -9999.5},
    ],
)
def test_xarray_data_sets(tmp_path, store, encoding):
    values = np.random.default_rng(0).integers(0, 120, (7, 3)) * 2.0
    values[2, 1] = np.nan
    names, ids = np.array(["b", "größe", "a"], object), np.array([f"s{row}" for row in range(7)], object)
    data = xr.Dataset({"X": (("row", "band"), values)}, {"band": names, "sample": ("row", ids)})
    data.X.encoding, source = encoding, tmp_path / store
    if store == "netcdf":
        data.to_netcdf(source, encoding={"band": {"dtype": "S1"}})
    elif store != "memory":
        data.to_zarr(source, zarr_format=2 if store == "zarr2" else 3)
    if store != "memory":
        data = xr.open_dataset(source, engine="netcdf4" if store == "netcdf" else "zarr", chunks={})
    for given_data in (data, data.X) if store in ("memory", "lazy") else (source,):
        rows = open_rows(given_data, "X")
        np.testing.assert_array_equal(numbers(rows), data.X)
        assert (rows.feature_names, known(rows.held_ids)) == (tuple(names), list(ids))


INDEXES = {
    "range": lambda n: pd.RangeIndex(1000, 1000 + 3 * n, 3, name="key"),
    "text": lambda n: pd.Index([f"{row:03}" for row in range(n)], name="key"),
    "large": lambda n: pd.Index(np.uint64(2**63) + np.arange(n, dtype="u8") ** 2, name="key"),
}
LABELS = {
    "boolean": [True, False],
    "Int64": [2**60 + 1, -7, None],
    "category": ["a b", "c/d=", None],
    "string": ["007", "1", None],
}


@given(
    SEEDS, st.sampled_from(list(INDEXES)), st.sampled_from(list(LABELS)), st.sampled_from(["file", "parts"])
)
def test_parquet_files(tmp_path_factory, seed, index, dtype, layout):
    rng, path = np.random.default_rng(seed), tmp_path_factory.mktemp("parquet") / "set"
    frame = pd.DataFrame(rng.normal(size=(11, 2)), INDEXES[index](11), ["b", "a"])
    frame["kind"] = pd.array((LABELS[dtype] * 6)[:11], dtype)
    if layout == "file":
        frame.to_parquet(path, row_group_size=4)
    else:
        path.mkdir()
        for number, part in enumerate((frame.iloc[:5], frame.iloc[5:])):
            part.to_parquet(path / f"part-{number}.parquet")
    rows = open_rows(Input(path, label_column="kind", id_column="key"), "X")
    np.testing.assert_array_equal(numbers(rows), frame[["b", "a"]])
    assert (rows.feature_names, known(rows.ids)) == (("b", "a"), list(frame.index))
    assert known(rows.labels) == known(open_column(f"{path}:kind", "y")) == as_list(frame["kind"])
    assert known(open_column(f"{path}:kind", "y").held_ids) == list(frame.index)


@pytest.mark.parametrize("kinds", [[3, -1, None], ["a b", "c/d=", None], ["007", "7"]])
def test_parquet_partitions(tmp_path, kinds):
    table = pa.table({"row": np.arange(6.0), "kind": (kinds * 3)[:6]})
    pq.write_to_dataset(table, tmp_path / "set", ["kind"])
    rows = open_rows(Input(tmp_path / "set", label_column="kind"), "X")
    assert known(rows.labels) == table["kind"].take(numbers(rows)[:, 0].astype(int)).to_pylist()


def test_a_stored_column_outranks_the_name_of_its_folder(tmp_path):
    for flag in (False, True):
        (folder := tmp_path / f"set/sick={str(flag).lower()}").mkdir(parents=True)
        pq.write_table(pa.table({"sick": [flag], "a": [1.5]}), folder / "0.parquet")
    assert known(open_column(f"{tmp_path}/set:sick", "y")) == [False, True]
    assert numbers(open_rows(tmp_path / "set", "X")).tolist() == [[0, 1.5], [1, 1.5]]


def test_hugging_face_marks_a_missing_label_with_minus_one(tmp_path):
    described = '{"info": {"features": {"label": {"_type": "ClassLabel"}, "sign": {"_type": "Value"}}}}'
    table = pa.table({"label": [1, -1], "sign": [1, -1]}, metadata={"huggingface": described})
    pq.write_table(table, path := tmp_path / "a.parquet")
    assert [known(open_column(f"{path}:{name}", "y")) for name in table.column_names] == [[1, None], [1, -1]]


@pytest.mark.parametrize("version", ["7", "7.3"])
@pytest.mark.parametrize("dtype", ["f8", "f4", "u1", "i8", "?"])
def test_matlab_files(tmp_path, version, dtype):
    values = np.random.default_rng(0).integers(0, 200, (4, 3)).astype(dtype)
    columns = {
        "numbers": [np.array([[65.0]]), np.array([[2]], "i2"), np.empty((0, 0)), np.array([[7.0]])],
        "words": ["größe", "B", "", "007"],
    }
    variables = {"X": values, "row": np.array([[3, 1, 2, 2**60]]), "other": {"z": 1j * np.ones(1)}}
    for name, cells in columns.items():
        variables[name] = np.fromiter(cells, object).reshape(4, 1)
    if version == "7":
        scipy.io.savemat(path := str(tmp_path / "a.mat"), variables)
    else:
        hdf5storage.savemat(path := str(tmp_path / "a.mat"), variables, store_python_metadata=False)
    np.testing.assert_array_equal(numbers(open_rows(path, "X")), values)
    found = [known(open_column(f"{path}:{name}", "y")) for name in ("numbers", "words", "row")]
    assert found == [[65, 2, None, 7], ["größe", "B", None, "007"], [3, 1, 2, 2**60]]


def test_a_matlab_object_blocks_no_other_variable(tmp_path):
    def tagged(kind, content):
        return np.array([kind, len(content)], "<u4").tobytes() + content.ljust(
            -(-len(content) // 8) * 8, b"\0"
        )

    scipy.io.savemat(path := tmp_path / "a.mat", {"X": np.eye(2)})
    opaque = tagged(6, np.array([17, 0], "<u4").tobytes())
    names = b"".join(tagged(1, name) for name in (b"kinds", b"MCOS", b"categorical"))
    path.write_bytes(path.read_bytes() + tagged(14, opaque + names + tagged(14, b"")))
    np.testing.assert_array_equal(numbers(open_rows(path, "X")), np.eye(2))
    with pytest.raises(OSError, match="objects, which only MATLAB can read"):
        open_column(f"{path}:kinds", "y")


@given(SEEDS, st.sampled_from(["real", "integer", "pattern", "dense"]), st.booleans(), st.booleans())
def test_matrix_market_files(tmp_path_factory, seed, field, is_symmetric, is_packed):
    path = tmp_path_factory.mktemp("mtx") / "a.mtx"
    values = np.random.default_rng(seed).poisson(0.5, (6, 6 if is_symmetric else 4)) * (
        0.25 if field == "real" else 1
    )
    values = values + values.T if is_symmetric else values
    if field == "dense":
        scipy.io.mmwrite(path, values)
    else:
        scipy.io.mmwrite(path, sparse.coo_array(values), comment="made here", field=field)
    expected = scipy.io.mmread(path, spmatrix=False)
    if is_packed:
        content = gzip.compress(path.read_bytes().rstrip())
        (path := path.with_suffix(".mtx.gz")).write_bytes(content)
    rows = open_rows(path, "X")
    assert sparse.issparse(rows.read(0, 2)) == sparse.issparse(expected)
    np.testing.assert_array_equal(numbers(rows), dense(expected))
    np.testing.assert_array_equal(numbers(open_rows(Input(path, transpose=True), "X")), dense(expected).T)
