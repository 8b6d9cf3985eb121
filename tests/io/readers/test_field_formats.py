"""10x counts, word vectors, spectra, and data with one sample in each column."""

import gc
import gzip
import sys
import threading

import dask.array as da
import fsspec
import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import scipy.io
import xarray as xr
import zarr
from cells import random_cells
from fsspec.implementations.memory import MemoryFile
from scipy import sparse

from sft_dask import DataWarning, Input, InputError, StorageError
from sft_dask.cli.main import run
from sft_dask.io.aligning import match_features
from sft_dask.io.inputs import open_column, open_rows
from sft_dask.io.readers import base
from sft_dask.io.readers.text import turned
from sft_dask.numerics.row_blocks import dense

RNG = np.random.default_rng(0)
COUNTS = RNG.poisson(1, (7, 4))
BARCODES = [f"AC{cell}-1" for cell in range(7)]
FEATURES = pd.DataFrame(
    {
        "id": list("wxyz"),
        "name": ["NA", "TBCE", "TBCE", "CD3"],
        "feature_type": 3 * ["Gene Expression"] + ["Antibody Capture"],
    }
)


def read(opened):
    return dense(opened.read(0, opened.n_rows)).tolist()


def save_10x(folder, prefix="", features=FEATURES, packed=True):
    folder.mkdir(exist_ok=True)
    ending = ".gz" * packed
    with (gzip.open if packed else open)(folder / f"{prefix}matrix.mtx{ending}", "wb") as file:
        scipy.io.mmwrite(file, sparse.coo_array(COUNTS.T))
    table = "features" if features.shape[1] > 2 else "genes"
    for name, values in ((table, features), ("barcodes", pd.Series(BARCODES))):
        values.to_csv(folder / f"{prefix}{name}.tsv{ending}", sep="\t", header=False, index=False)
    return folder


def save_10x_hdf5(path):
    matrix = sparse.csc_array(COUNTS.T)
    with h5py.File(path, "w") as file:
        for name in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{name}"] = getattr(matrix, name)
        file["matrix/barcodes"] = np.array(BARCODES, "S")
        for name, column in FEATURES.items():
            file[f"matrix/features/{name}"] = column.to_numpy().astype("S")
    return path


@pytest.mark.parametrize("save", [save_10x, save_10x_hdf5])
def test_10x_counts(tmp_path, save):
    path = save(tmp_path / "counts")
    rows = open_rows(path, "X")
    assert (rows.var.types, rows.var.aliases) == (tuple(FEATURES["feature_type"]), tuple("wxyz"))
    assert (read(rows), read(rows.ids)) == (COUNTS.tolist(), BARCODES)
    assert sparse.issparse(rows.read(0, 2))
    genes = open_rows(Input(f"{path}:Gene Expression", transpose=True), "X")
    assert genes.var.aliases == tuple("wxy")
    assert (read(genes), genes.feature_names) == (COUNTS[:, :3].tolist(), ("NA", "TBCE", "TBCE-1"))


def test_what_anndata_says_of_features_and_batches(tmp_path):
    cells = random_cells(0)
    cells.var["Gene_IDs"], cells.var["feature_types"] = list("vwxyz"), pd.Categorical(list("aabbb"))
    cells.write_h5ad(tmp_path / "a.h5ad")
    for data in (cells, tmp_path / "a.h5ad"):
        rows = open_rows(Input(data, batch_column="donor", ignore_columns=cells.var_names[1]), "X")
        assert (rows.var.types, rows.var.aliases) == (tuple("abbb"), tuple("vxyz"))
        assert read(rows) == np.delete(cells.X, 1, axis=1).tolist()
        assert (rows.batch_column, read(rows.batches)) == ("donor", list(cells.obs["donor"]))
        assert open_rows(Input(data, array="obsm/X_pca"), "X").var is None
    rows = open_rows(Input(pd.DataFrame({"x": [1, 2], "site": ["a", "b"]}), batch_column="site"), "X")
    assert (read(rows), read(rows.batches)) == ([[1], [2]], ["a", "b"])


def test_10x_files_as_geo_keeps_them(tmp_path):
    for sample in ("GSM1_", "GSM2_"):
        save_10x(tmp_path, sample, FEATURES[["id", "name"]], packed=False)
    with pytest.raises(InputError, match="2 samples") as caught:
        open_rows(tmp_path, "X")
    assert read(open_rows(str(caught.value).rpartition(" ")[2], "X")) == COUNTS.tolist()
    (tmp_path / "GSM1_barcodes.tsv").write_text("AC0-1\n")
    with pytest.raises(InputError, match="7 cells, but there are 4 names of features and 1 barcodes"):
        open_rows(tmp_path / "GSM1_matrix.mtx", "X")


TOKENS = ["the", '"', ",", "#", "NA", "007", ". . .", "a\u00a0b", '."', "é\u2028", "1:2", "</s>"]
VECTORS = RNG.normal(size=(len(TOKENS), 5)).round(4)
VECTOR_LINES = [" ".join([token, *map(str, row)]) for token, row in zip(TOKENS, VECTORS, strict=True)]


@pytest.mark.parametrize("options", [{}, {"id_column": 0}])
@pytest.mark.parametrize("counts", [[], ["12 5"]])
@pytest.mark.parametrize("ending", ["\n", " \n", "\r\n"])
def test_word_vectors(tmp_path, options, counts, ending):
    (tmp_path / "words").write_bytes(ending.join([*counts, *VECTOR_LINES, ""]).encode())
    rows = open_rows(Input(tmp_path / "words", **options), "X")
    assert (read(rows), read(rows.ids)) == (VECTORS.tolist(), TOKENS)


@pytest.mark.parametrize("counts", ["", "3 4\n"])
def test_a_tab_may_follow_the_token(tmp_path, counts):
    vectors, tokens = RNG.normal(size=(3, 4)).round(3), ["cat", "dog", "new york"]
    lines = [f"{token}\t{' '.join(map(str, row))}\n" for token, row in zip(tokens, vectors, strict=True)]
    (tmp_path / "words").write_text(counts + "".join(lines))
    rows = open_rows(tmp_path / "words", "X")
    assert (read(rows), read(rows.ids)) == (vectors.tolist(), tokens)


@pytest.mark.parametrize(
    ("last", "message"),
    [("", "counts 12 vectors, but 11"), ("a 1 2 3 4", "line 13 is not"), ("a 1 2 3 4 5 6", "line 13 is not")],
)
def test_damaged_word_vectors(tmp_path, last, message):
    (tmp_path / "words").write_text("\n".join(["12 5", *VECTOR_LINES[:-1], last]), "utf-8")
    with pytest.raises(InputError, match=message):
        open_rows(tmp_path / "words", "X")


@pytest.mark.parametrize("separator", ",\t")
@pytest.mark.parametrize("role", ["id_column", "ignore_columns"])
def test_rows_never_vanish_between_stray_quotes(tmp_path, separator, role):
    (tmp_path / "t").write_text('word,x\na,1\n"b,2\nc,3\nd",4\ne,5\n'.replace(",", separator))
    with pytest.raises(InputError, match="line 3 opens a quote"):
        open_rows(Input(tmp_path / "t", **{role: "word"}), "X")
    (tmp_path / "t").write_text('word,x\na,1\n"b, or\nc, d, e",4\n'.replace(",", separator))
    assert read(open_rows(Input(tmp_path / "t", **{role: "word"}), "X")) == [[1], [4]]


AXES = {
    "even": np.arange(1100, 1140, 2),
    "two detectors": np.r_[900:1000:10, 985:1085:10],
    "wavenumbers": (1e7 / np.arange(1100, 1140, 2)).round(3),
}
SPECTRA = {"noisy": RNG.uniform(size=(30, 20)), "rising": RNG.uniform(0.001, 0.01, (30, 20)).cumsum(axis=1)}


@pytest.mark.parametrize(
    "style", [{"index": False}, {"sep": ";", "decimal": ","}, {"sep": " ", "index_label": "id"}]
)
@pytest.mark.parametrize("spectra", SPECTRA)
@pytest.mark.parametrize("axis", AXES)
def test_a_header_of_wavelengths_names_the_features(tmp_path, axis, spectra, style):
    table = pd.DataFrame(SPECTRA[spectra], [f"s{row}" for row in range(30)], AXES[axis])
    table.to_csv(tmp_path / "t", **style)
    rows = open_rows(Input(tmp_path / "t", id_column=style.get("index_label")), "X")
    assert read(rows) == SPECTRA[spectra].tolist()
    assert [float(name.replace(",", ".")) for name in rows.feature_names] == list(AXES[axis])


@pytest.mark.parametrize(
    "values",
    [
        *SPECTRA.values(),
        np.arange(600).reshape(30, 20),
        np.sort(RNG.integers(0, 999, (30, 20))) + np.arange(20),
    ],
)
def test_rising_rows_with_no_header_stay_data(tmp_path, values):
    np.savetxt(tmp_path / "t", values, delimiter=",")
    assert read(open_rows(tmp_path / "t", "X")) == values.tolist()


@pytest.mark.parametrize(
    ("header", "scale", "message", "n_rows"),
    [
        (np.arange(200, 3000, 140), 5000, "taken as a header", 30),
        ([450, 550, 650, 850], 1, "taken as a header", 30),
        ([442.7, 492.4, 559.8, 664.6, 704.1, 832.8], 1, "taken as a header", 30),
        ([492.4, 559.8, 664.6], 1, "taken as data", 31),
        ([7157, 672, 1956, 348], 1, "taken as data", 31),
    ],
)
def test_a_doubtful_first_line_draws_a_warning(tmp_path, header, scale, message, n_rows):
    pd.DataFrame(scale * SPECTRA["noisy"][:, : len(header)], columns=header).to_csv(
        tmp_path / "t", index=False
    )
    with pytest.warns(DataWarning, match=message):
        assert open_rows(tmp_path / "t", "X").n_rows == n_rows


def test_a_few_bands_over_a_few_rows_draw_a_warning(tmp_path):
    (tmp_path / "t").write_text("450,550,650,850\n0.1,0.3,0.2,0.6\n0.2,0.2,0.1,0.5\n")
    with pytest.warns(DataWarning, match="unlike the other lines"):
        open_rows(tmp_path / "t", "X")


def test_wavelengths_match_however_they_are_spelt():
    rows = open_rows(xr.DataArray([[1, 2]], {"band": np.float32([1102.1, 1100])}, ("row", "band")), "X")
    assert read(match_features(rows, ("1100.0", "1102,100001"), 2, "the model")) == [[2, 1]]
    with pytest.raises(InputError, match="lacks '1101'"):
        match_features(rows, ("1100", "1101"), 2, "the model")


GENES = pd.DataFrame(COUNTS.T / 2, ["g1", "g,2", "g3", "g4"], BARCODES)
TURNED = {
    "pandas.csv": lambda path: GENES.to_csv(path),
    "named.tsv": lambda path: GENES.to_csv(path, sep="\t", index_label="Symbol", decimal=","),
    "r.txt": lambda path: GENES.to_csv(path, sep=" ", index_label=False),
    "titled.csv": lambda path: path.write_text("# made here\n\n" + GENES.to_csv(index_label="gene")) and None,
    "a.parquet": lambda path: GENES.to_parquet(path),
    "column.parquet": lambda path: GENES.rename_axis("gene").reset_index().to_parquet(path),
    "a.nc": lambda path: xr.DataArray(GENES, dims=("gene", "cell"), name="X").to_netcdf(path),
    "frame": lambda _: GENES,
}


@pytest.mark.parametrize("form", TURNED)
def test_one_sample_in_each_column(tmp_path, monkeypatch, form):
    for module in (base, turned):
        monkeypatch.setattr(module, "BLOCK_BYTES", 60)
    made = TURNED[form](tmp_path / form)
    rows = open_rows(Input(tmp_path / form if made is None else made, transpose=True), "X")
    assert (read(rows), read(rows.ids)) == ((COUNTS / 2).tolist(), BARCODES)
    assert rows.feature_names == tuple(GENES.index)


@pytest.mark.parametrize("form", ["numpy", "dask", "zarr", "a.npz", "a.txt"])
def test_bare_arrays_with_one_sample_in_each_column(tmp_path, monkeypatch, form):
    monkeypatch.setattr(base, "BLOCK_BYTES", 150)
    sparse.save_npz(tmp_path / "a.npz", sparse.csr_array(COUNTS.T))
    np.savetxt(tmp_path / "a.txt", COUNTS.T)
    held = {
        "numpy": COUNTS.T,
        "dask": da.from_array(COUNTS.T, 3),
        "zarr": zarr.array(COUNTS.T, chunks=(3, 7)),
    }
    rows = open_rows(Input(held.get(form, tmp_path / form), transpose=True), "X")
    assert dense(rows.read(2, 6)).tolist() == COUNTS[2:6].tolist()
    assert sparse.issparse(rows.read(0, 1)) == (form == "a.npz")


def test_spectra_in_columns_with_a_row_of_labels(tmp_path):
    path, out = tmp_path / "t.csv", tmp_path / "t.zarr"
    path.write_text("Wavelength (nm),1,2,3\nkind,oil,wax,oil\n1100,0.1,0.2,0.3\n1102,0.4,0.5,0.6\n")
    assert run(["convert", str(path), "--transpose", "--label-column", "kind", "--out", str(out)]) == 0
    rows = open_rows(out, "X")
    assert (read(rows), rows.feature_names) == ([[0.1, 0.4], [0.2, 0.5], [0.3, 0.6]], ("1100", "1102"))
    assert (read(rows.labels), read(rows.ids)) == (["oil", "wax", "oil"], [1, 2, 3])


def test_r_quotes_all_text_but_a_missing_value(tmp_path):
    (tmp_path / "t.csv").write_text('"","x","kind","n"\n"1",0.5,"cat",3\n"2",1.5,NA,NA\n')
    for name, first in (("kind", "cat"), ("n", 3)):
        labels = open_column(f"{tmp_path}/t.csv:{name}", "y")
        assert labels.read(0, 1).tolist() == [first]
        with pytest.raises(InputError, match="row 1 is missing"):
            labels.read(0, 2)


@pytest.mark.filterwarnings("ignore:::zarr")
def test_what_cannot_be_read_blocks_nothing_else(tmp_path):
    with h5py.File(tmp_path / "other.h5", "w") as file:
        file["X"] = -COUNTS
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"], file["linked"] = COUNTS, h5py.ExternalLink("other.h5", "/X")
        file["dangling"] = h5py.SoftLink("/nowhere")
        file["named type"] = np.dtype("u1")
    group = zarr.open_group(tmp_path / "a.zarr")
    for name in ("X", "newer"):
        group.create_array(name, data=COUNTS + 1 - (name == "X"))
    zarr.consolidate_metadata(group.store)
    newer = tmp_path / "a.zarr/newer/zarr.json"
    newer.write_text(newer.read_text().replace("int64", "int65"))
    (tmp_path / "a.zarr/notes.txt").touch()
    for name, member, message in (("a.h5", "linked", r"other\.h5:/X"), ("a.zarr", "newer", "int65")):
        assert read(open_rows(tmp_path / name, "X")) == COUNTS.tolist()
        with pytest.raises((InputError, StorageError), match=message):
            open_rows(f"{tmp_path / name}:{member}", "X")


def test_other_ways_to_hand_over_cells(tmp_path):
    cells = random_cells(0)
    cells.write_h5ad(path := tmp_path / "a.h5ad")
    with h5py.File(path) as file:
        assert read(open_rows(file, "X")) == cells.X.tolist()
    assert open_rows(cells.raw, "X").feature_names == tuple(cells.raw.var_names)
    assert read(open_column(Input(f"{path}:obsm/X_pca", label_column="donor"), "y")) == list(
        cells.obs["donor"]
    )


def test_a_column_called_id_holds_the_ids_of_vectors(tmp_path):
    pd.DataFrame({"id": BARCODES, "text": "words", "v": list(COUNTS)}).to_parquet(tmp_path / "a.parquet")
    assert read(open_rows(f"{tmp_path}/a.parquet:v", "X").held_ids) == BARCODES


def test_a_column_of_tensors_holds_vectors(tmp_path):
    pq.write_table(
        pa.table({"v": pa.FixedShapeTensorArray.from_numpy_ndarray(COUNTS)}), tmp_path / "a.parquet"
    )
    assert read(open_rows(tmp_path / "a.parquet", "X")) == COUNTS.tolist()


def test_a_dask_array_gives_the_numbers_that_it_computes_to(tmp_path):
    zarr.create_array(tmp_path / "x.zarr", data=COUNTS, attributes={"scale_factor": 0.5, "_FillValue": 1})
    assert read(open_rows(da.from_zarr(tmp_path / "x.zarr"), "X")) == COUNTS.tolist()


def test_a_missing_library_is_named_with_its_extra(tmp_path, monkeypatch):
    random_cells(0).write_h5ad(tmp_path / "a.h5ad")
    zarr.create_array(tmp_path / "x.zarr", data=COUNTS, attributes={"scale_factor": 0.5})
    for library, path in (("anndata", "a.h5ad:obs/kind"), ("xarray", "x.zarr")):
        monkeypatch.setitem(sys.modules, library, None)
        with pytest.raises(InputError, match=rf"pip install 'sft-dask\[{library}\]'"):
            open_column(f"{tmp_path}/{path}", "y")


def test_remote_hdf5_is_read_though_h5py_objects_await_collection(tmp_path, monkeypatch):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["X"] = COUNTS
    fsspec.filesystem("memory").pipe("/collected.h5", (tmp_path / "a.h5").read_bytes())
    read_into, stuck = MemoryFile.readinto, []

    def fetch_on_another_thread(file, buffer):
        cycle = [h5py.h5p.create(h5py.h5p.FILE_ACCESS)]
        cycle.append(cycle)
        del cycle
        fetching = threading.Thread(target=lambda: [[] for _ in range(5000)], daemon=True)
        fetching.start()
        fetching.join(30)
        stuck.append(fetching.is_alive())
        return read_into(file, buffer)

    monkeypatch.setattr(MemoryFile, "readinto", fetch_on_another_thread)
    assert read(open_rows("memory://collected.h5", "X")) == COUNTS.tolist()
    assert set(stuck) == {False} and gc.isenabled()
