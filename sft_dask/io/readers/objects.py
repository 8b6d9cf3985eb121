"""AnnData, MuData and xarray objects that the caller holds, seen as the files that they would write."""

import sys
from collections.abc import Mapping
from typing import Any

import dask.array as da
import numpy as np
import pandas as pd

from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers import annotated, arrays
from sft_dask.io.readers.base import Request
from sft_dask.io.readers.frames import series_values
from sft_dask.io.readers.hdf5 import Hdf5Tree
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import absolute_url


def is_instance(data: Any, module: str, name: str) -> bool:
    """Ask without importing: the caller has imported the library of any object that it holds."""
    return module in sys.modules and isinstance(data, getattr(sys.modules[module], name))


class _HeldTree(Tree):
    def __init__(self, name: str, request: Request, origin: str | None) -> None:
        self.name, self.origin, self.request = origin or name, origin, request
        self.nodes, self.values = {}, dict[str, Any]()

    def element(self, path: str) -> Any:
        return self.values[path]

    def address(self, path: str) -> str:
        return super().address(path) if self.origin else f"Input(data, array={path!r})"

    def array(self, path: str) -> Reader:
        value = self.values[path]
        if isinstance(value, pd.Series | pd.Index):
            return ArrayReader(series_values(value), self.origin)
        if isinstance(value, da.Array):
            return arrays.dask_reader(value, self.request, is_column=value.ndim == 1)
        reader = arrays.array_reader(value, is_column=len(value.shape) == 1)
        reader.origin = self.origin
        return reader


class AnnDataTree(_HeldTree):
    def __init__(self, data: Any, request: Request, origin: str | None = None) -> None:
        super().__init__(f"the {type(data).__name__}", request, origin)
        self._add("", data)

    def children(self, path: str) -> list[str]:
        return [name.rpartition("/")[2] for name in self.nodes if name and name.rpartition("/")[0] == path]

    def array(self, path: str) -> Reader:
        stored = getattr(self.values[path], "group", self.values[path])
        if isinstance(stored, pd.Series) or not is_instance(stored, "h5py", "HLObject"):
            return super().array(path)
        # A backed matrix is streamed from its file.
        tree = Hdf5Tree(absolute_url(stored.file.filename), stored.file, self.request)
        node = tree.node(stored.name)
        return (node and annotated.decoded(tree, stored.name, node)) or tree.array(stored.name)

    def _add(self, path: str, value: Any) -> None:
        parts: Mapping[Any, Any] = {}
        self.values[path], self.nodes[path] = value, Node()
        if hasattr(value, "iloc") and len(value.shape) == 2:
            self.values[path] = table = value if isinstance(value, pd.DataFrame) else value.to_memory()
            index = str(table.index.name or "_index")
            self.nodes[path] = Node(attrs={"encoding-type": "dataframe", "_index": index})
            parts = {**dict(table.items()), index: table.index}
        elif isinstance(value, Mapping):
            parts = value
        elif not isinstance(value, pd.Series) and hasattr(value, "var_names"):
            names = ("mod",) if hasattr(value, "mod") else ("X", "layers", "raw")
            parts = {name: getattr(value, name, None) for name in (*names, "obs", "obsm", "var")}
        else:
            self.nodes[path] = Node(tuple(getattr(value, "shape", ())), _numpy_type(value))
        for name, part in parts.items():
            if name is not None and part is not None:
                self._add(f"{path}/{name}".lstrip("/"), part)


class XarrayTree(_HeldTree):
    """The variables of a Dataset. Only those that came undecoded from the netCDF file `origin` are packed."""

    def __init__(self, dataset: Any, request: Request, origin: str | None = None) -> None:
        super().__init__("the Dataset", request, origin)
        for name, variable in dataset.variables.items():
            attrs = {"coordinates": " ".join(map(str, dataset[name].coords))}
            attrs |= variable.attrs if origin else {}
            axes = tuple(map(str, variable.dims))
            self.nodes[str(name)] = Node(variable.shape, _numpy_type(variable), attrs, axes, bool(origin))
            self.values[str(name)] = variable.data if variable.chunks else variable


def _numpy_type(value: Any) -> np.dtype[Any]:
    return dtype if isinstance(dtype := getattr(value, "dtype", None), np.dtype) else np.dtype(object)
