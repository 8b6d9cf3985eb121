"""The groups of anndata 0.14, which number their children and list the names apart.

anndata has no public call that gives a child's place, which streaming needs, and 0.14 needs Python 3.13.
"""

from dataclasses import replace
from posixpath import join
from typing import Any

import pandas as pd

from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader

# The attribute or else the array that lists the names, and the prefix of the children.
_LAYOUTS = {
    ("dataframe", "0.3.0"): ("df:columns", "columns", "column"),
    ("dict", "0.2.0"): ("dict:keys", "keys", "item"),
}


class ByName(Tree):
    """A tree in which numbered children go by their names, as in the earlier layouts."""

    def __init__(self, stored: Tree) -> None:
        self.stored, self.name, self.remark = stored, stored.name, stored.remark
        self.listed: dict[str, dict[str, str] | None] = {}

    def node(self, path: str) -> Node | None:
        node = self.stored.node(self._place(path))
        if node and "df:index" in node.attrs and (keys := self._keys(path)):
            index = next(name for name, key in keys.items() if key == f"column_{node.attrs['df:index']}")
            return replace(node, attrs=node.attrs | {"_index": index})
        return node

    def children(self, path: str) -> list[str]:
        keys = self._keys(path)
        return self.stored.children(self._place(path)) if keys is None else list(keys)

    def array(self, path: str) -> Reader:
        return self.stored.array(self._place(path))

    def address(self, path: str) -> str:
        return self.stored.address(path)

    def element(self, path: str) -> Any:
        node, keys = self.node(path), self._keys(path)
        if node is None or keys is None or node.encoding != "dataframe":
            return self.stored.element(self._place(path))
        table = pd.DataFrame({name: self.element(join(path, name)) for name in keys})
        return table.set_index(node.attrs["_index"]) if "_index" in node.attrs else table

    def _place(self, path: str) -> str:
        parent, _, name = path.rpartition("/")
        return join(self._place(parent), (self._keys(parent) or {}).get(name, name)) if path else ""

    def _keys(self, path: str) -> dict[str, str] | None:
        """Map the names of a group's children to their stored keys, if it numbers them."""
        if path not in self.listed:
            node, self.listed[path] = self.stored.readable(place := self._place(path)), None
            if node and (layout := _LAYOUTS.get((node.encoding, node.attrs.get("encoding-version", "")))):
                attribute, array, prefix = layout
                if (names := node.attrs.get(attribute)) is None:
                    names = self.stored.array(join(place, array)).read(0, 2**31)
                self.listed[path] = {str(name) or "_index": f"{prefix}_{at}" for at, name in enumerate(names)}
        return self.listed[path]
