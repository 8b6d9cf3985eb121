"""AnnData in every layout that anndata reads."""

import warnings

import anndata
import h5py
import mudata
import numpy as np
import pandas as pd
import zarr
from scipy import sparse

TEXT = h5py.string_dtype()


def random_cells(seed, wrap=np.asarray, n_cells=12):
    rng = np.random.default_rng(seed)
    counts = rng.poisson(0.8, (n_cells, 6)).astype(rng.choice(["f4", "f8", "i4"]))
    counts[0] += 1
    kinds = pd.Categorical(rng.choice(["T cell", "B/NK", "007", "µ"], n_cells))
    obs = pd.DataFrame(
        {"kind": kinds, "donor": 2**60 + rng.integers(0, 3, n_cells)},
        index=pd.Index([f"AC{row}-1" for row in rng.permutation(n_cells)], object),
    )
    obs.iloc[rng.integers(n_cells), 0] = np.nan
    var = pd.DataFrame(index=pd.Index([f"gene{column}" for column in rng.permutation(6)], object))
    cells = anndata.AnnData(wrap(counts), obs=obs, var=var)
    cells.layers["counts"], cells.obsm["X_pca"] = wrap(2 * counts), rng.normal(size=(n_cells, 3))
    cells.raw = cells.copy()
    return cells[:, 1:].copy()


def save_07(cells, path):
    cells.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for name in ("obs", "var", "raw/var"):
            file[name].attrs["encoding-version"] = "0.1.0"
        for name in ("encoding-type", "encoding-version"):
            del file.attrs[name]
        del file["obs/kind"]
        kinds = cells.obs["kind"].cat
        names = file.create_dataset("obs/__categories/kind", data=list(kinds.categories), dtype=TEXT)
        file.create_dataset("obs/kind", data=kinds.codes.to_numpy()).attrs["categories"] = names.ref


def save_014(cells, path):
    """anndata 0.14 needs Python 3.13, so its layout is made from the earlier one."""
    cells.write_h5ad(path)
    with h5py.File(path, "r+") as file:
        for name in ("obs", "var", "raw/var", "layers", "obsm"):
            group, keys = file[name], list(file[name])
            is_table = group.attrs.pop("_index", None) is not None
            for at, key in enumerate(keys):
                group.move(key, f"column_{at}" if is_table else f"item_{at}")
            names = np.array([key.replace("_index", "") for key in keys], object)
            group.create_dataset("columns" if is_table else "keys", data=names, dtype=TEXT)
            group.attrs["encoding-version"] = "0.3.0" if is_table else "0.2.0"
            if is_table:
                group.attrs["df:index"] = keys.index("_index")
                del group.attrs["column-order"]


def save_06(cells, path):
    def records(index, **columns):
        return np.rec.fromarrays([np.char.encode(list(index)), *columns.values()], names=["index", *columns])

    def matrix(name, values):
        if not sparse.issparse(values):
            file[name] = values
            return
        file.create_group(name).attrs.update(h5sparse_format=values.format, h5sparse_shape=values.shape)
        for part in ("data", "indices", "indptr"):
            file[f"{name}/{part}"] = getattr(values, part)

    with h5py.File(path, "w") as file:
        kinds = cells.obs["kind"].cat
        file["obs"] = records(cells.obs_names, kind=kinds.codes, donor=cells.obs["donor"])
        file["var"], file["raw.var"] = records(cells.var_names), records(cells.raw.var_names)
        file.create_dataset("uns/kind_categories", data=list(kinds.categories), dtype=TEXT)
        for name, values in (
            ("X", cells.X),
            ("raw.X", cells.raw.X),
            ("layers/counts", cells.layers["counts"]),
        ):
            matrix(name, values)
        file["obsm/X_pca"] = cells.obsm["X_pca"]


def in_zarr(save):
    """The old layouts were the same in Zarr, but for a path where HDF5 has a reference."""

    def save_copy(cells, path):
        save(cells, path.with_suffix(".h5ad"))
        root, names = zarr.open_group(path, zarr_format=2), []
        with h5py.File(path.with_suffix(".h5ad")) as file:
            file.visit(names.append)  # it holds h5py's lock, which Zarr's threads need to collect garbage
            for name in names:
                copy_to(root, name, file[name])

    return save_copy


def copy_to(root, name, found):
    if isinstance(found, h5py.Group):
        copied = root.create_group(name)
    elif found.dtype == object:
        copied = root.create_array(name, shape=found.shape, dtype=str)
        copied[:] = found.asstr()[:]
    else:
        copied = root.create_array(name, data=found[:])
    for key, value in list(found.attrs.items()):  # the iterator holds h5py's lock too
        copied.attrs[key] = "__categories/kind" if key == "categories" else np.asarray(value).tolist()


def save_modality(cells, path):
    """The other modality comes first and has its cells in another order."""
    other = anndata.AnnData(
        np.ones((cells.n_obs, 2)), obs=cells.obs.iloc[::-1, :0], var=pd.DataFrame(index=["p", "q"])
    )
    both = mudata.MuData({"adt": other, "rna": cells})
    both.obs["shared"] = cells.obs["kind"]
    both.write_h5mu(path)


LAYOUTS = {
    "a.h5ad": anndata.AnnData.write_h5ad,
    "a.zarr": anndata.AnnData.write_zarr,
    "07.h5ad": save_07,
    "06.h5ad": save_06,
    "07.zarr": in_zarr(save_07),
    "06.zarr": in_zarr(save_06),
    "a.h5mu": save_modality,
}


def saved_cells(cells, folder, layout):
    """Return the prefix of the paths of the parts, and what the format's own library reads."""
    path = folder / layout
    with warnings.catch_warnings(action="ignore"):
        LAYOUTS[layout](cells, path)
        if layout == "a.h5mu":
            return f"{path}:mod/rna/", mudata.read_h5mu(path)["rna"]
        return f"{path}/", anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
