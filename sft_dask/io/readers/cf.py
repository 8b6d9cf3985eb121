"""The CF conventions of netCDF and xarray: packed values, missing ones, and coordinates."""

import base64
import re
from collections.abc import Iterator
from posixpath import basename, dirname, join
from typing import Any

import numpy as np

from sft_dask.errors import import_extra
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import Derived, read_whole
from sft_dask.io.readers.encoded import with_gaps
from sft_dask.io.readers.tables.columns import NAMES_AN_AXIS
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.silencing import ignoring

PACKING = ("scale_factor", "add_offset", "_FillValue", "missing_value", "_Unsigned")
_MARKS = ("_FillValue", "missing_value")
_NAMES_IDS = re.compile(r"(.*[_ ])?(id|barcode)s?", re.IGNORECASE)


class Packed(Derived):
    """Values that xarray decodes, block by block. Integer labels and ids stay exact, as `is_column` asks."""

    def __init__(self, stored: Reader, node: Node, is_column: bool) -> None:
        super().__init__(stored)
        self.attrs = _packing(node.attrs, stored.dtype)
        self.marks = [mark for key in _MARKS for mark in _numbers(node.attrs.get(key))]
        self.is_scaled = "scale_factor" in self.attrs
        sign = {"true": "u", "false": "i"}.get(self.attrs.get("_Unsigned", ""), stored.dtype.kind)
        self.plain_type = np.dtype(f"{sign}{stored.dtype.itemsize}")
        self.invalid = [*_netcdf_rules(node.attrs, stored.dtype, self.plain_type)] if node.is_netcdf else []
        self.nullable = is_column and sign != "f" and not self.is_scaled
        widened = np.result_type(self.plain_type, np.float64 if self.is_scaled or self.marks else np.float32)
        self.dtype = self.plain_type if self.nullable else widened
        if self.attrs:
            import_extra("xarray", "xarray")  # so that its absence shows before any work

    def read(self, start: int, stop: int) -> Any:
        stored = self.parts[0].read(start, stop)
        stored = stored.astype(stored.dtype.newbyteorder("="), copy=False)
        plain = stored.view(self.plain_type)
        values = self._decoded(stored) if self.attrs else plain
        missing = np.isnan(values)
        for compare, bound in self.invalid:
            missing |= compare(plain, bound)
        if self.nullable:
            return with_gaps(plain, missing)
        values = values.astype(self.dtype, copy=False)
        return np.where(missing, np.nan, values) if missing.any() else values

    def fingerprint(self) -> str:
        # Stored checkpoints hold this form. The other attributes change the stored array's fingerprint.
        stored = self.parts[0].fingerprint()
        packing = self.attrs.get("scale_factor", 1.0), self.attrs.get("add_offset", 0.0), self.marks
        return fingerprint("Packed", packing, [stored]) if self.is_scaled or self.marks else stored

    def _decoded(self, stored: np.ndarray) -> np.ndarray:
        xarray = import_extra("xarray", "xarray")
        block = xarray.Dataset({"block": ("cell", stored.ravel(), self.attrs)})
        with ignoring(xarray.SerializationWarning):  # that there are several marks, in every block
            return xarray.decode_cf(block)["block"].to_numpy().reshape(stored.shape)


def unpacked(stored: Reader, node: Node, is_column: bool) -> Reader:
    if stored.dtype == "S1" and len(stored.shape) == 2 and node.dimensions:  # text, a character to a cell
        characters = np.ascontiguousarray(stored.read(0, stored.shape[0]))
        return ArrayReader(characters.view(f"S{stored.shape[1]}")[:, 0], stored.origin)
    if stored.dtype.kind not in "iuf" or stored.density is not None:
        return stored
    if is_column and len(stored.shape) == 1 and " since " in str(node.attrs.get("units")):
        return _times(stored, node.attrs)
    packed = Packed(stored, node, is_column)
    return packed if packed.attrs or packed.invalid else stored


def coordinate(tree: Tree, path: str, node: Node, axis: int) -> str | None:
    """Find the variable that names the rows or columns.

    That is the axis's own, or else its only other one, or else the only one whose role or name says so.
    """
    if axis >= len(node.dimensions) or not (dimension := node.dimensions[axis]):
        return None
    for names in ([dimension], str(node.attrs.get("coordinates", "")).split()):
        found = [join(dirname(path), name) for name in names]
        found = [name for name in found if name != path and _runs_along(tree.readable(name), dimension)]
        if len(found) > 1:
            found = [name for name in found if _identifies(name, tree.readable(name), axis)]
        if len(found) == 1:
            return found[0]
    return None


def _identifies(path: str, node: Node | None, axis: int) -> bool:
    has_role = node is not None and str(node.attrs.get("cf_role")).endswith("_id")
    return has_role or bool((NAMES_AN_AXIS if axis else _NAMES_IDS).fullmatch(basename(path)))


def _times(stored: Reader, attrs: dict[str, Any]) -> Reader:
    """Each file counts time from a start of its own, so only the dates can be compared."""
    xarray = import_extra("xarray", "xarray")
    coding = {key: attrs[key] for key in ("units", "calendar") if key in attrs}
    variable = "row", read_whole(stored), coding | _packing(attrs, stored.dtype)
    try:
        times = xarray.decode_cf(xarray.Dataset({"times": variable}))["times"].to_numpy()
    except (ValueError, OverflowError):  # such as months, which have no fixed length
        return stored
    text = np.datetime_as_string(times, "auto") if times.dtype.kind == "M" else times.astype(str)
    return ArrayReader(text, stored.origin)


def _runs_along(node: Node | None, dimension: str) -> bool:
    if node is None or not node.shape or node.dimensions[:1] not in ((), (dimension,)):
        return False
    return len(node.shape) == 1 or (len(node.shape) == 2 and node.dtype == "S1")


def _packing(attrs: dict[str, Any], dtype: np.dtype[Any]) -> dict[str, Any]:
    """Return the attributes that change values. A scale in double precision has xarray compute in it."""
    found: dict[str, Any] = {}
    scale = (_numbers(attrs.get("scale_factor")) or [1])[0]
    offset = (_numbers(attrs.get("add_offset")) or [0])[0]
    if (scale, offset) != (1, 0):
        found |= {"scale_factor": float(scale), "add_offset": float(offset)}
    for key in _MARKS:
        if marks := [mark for mark in _numbers(attrs.get(key)) if _can_hold(dtype, mark, attrs)]:
            found[key] = np.array(marks).astype(dtype).squeeze()[()]
    if "_Unsigned" in attrs and dtype.kind != "f":
        found["_Unsigned"] = str(attrs["_Unsigned"]).lower()
    return found


def _can_hold(dtype: np.dtype[Any], mark: float, attrs: dict[str, Any]) -> bool:
    """A mark outside an integer type marks nothing. Cast, it would wrap round to a real value."""
    kinds = "iu" if "_Unsigned" in attrs else dtype.kind
    limits = (np.iinfo(f"{kind}{dtype.itemsize}") for kind in kinds)
    return dtype.kind == "f" or (mark % 1 == 0 and any(limit.min <= mark <= limit.max for limit in limits))


def _numbers(attribute: Any) -> list[Any]:
    if isinstance(attribute, str):  # xarray spells floats in base64 in Zarr format 3
        is_coded = attribute.endswith("=")
        attribute = np.frombuffer(base64.b64decode(attribute), "<f8") if is_coded else float(attribute)
    return [value for value in np.ravel(attribute).tolist() if value is not None and value == value]


def _netcdf_rules(attrs: dict[str, Any], stored: np.dtype[Any], plain: np.dtype[Any]) -> Iterator[Any]:
    """Yield a comparison and a bound for each kind of value that netCDF4 masks and xarray does not."""
    stored = stored.newbyteorder("=")
    if "_FillValue" not in attrs and stored.itemsize > 1:  # bytes have no value to spare for a default
        yield np.equal, stored.type(import_extra("netCDF4", "hdf5").default_fillvals[stored.str[1:]])
    both = list(np.ravel(attrs.get("valid_range", ())))
    bounds = both if len(both) == 2 else [attrs.get("valid_min", ()), attrs.get("valid_max", ())]
    for compare, bound in zip((np.less, np.greater), map(np.ravel, bounds), strict=True):
        # A bound that the stored type cannot hold is in other units.
        with np.errstate(all="ignore"):
            if bound.size == 1 and bound.dtype.kind in "iuf" and bound.astype(stored) == bound:
                yield compare, bound.astype(stored).view(plain)[0]
