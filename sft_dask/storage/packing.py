"""Turn nested records into JSON and plain arrays, and back. Only the schema's types are built."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from sft_dask.storage.schema import RECORDS, TAGS


def pack(value: Any, arrays: dict[str, np.ndarray], path: str = "") -> Any:
    """Return the JSON form of `value`, and put its numeric arrays in `arrays`, named by their paths."""

    def members(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {str(key): pack(item, arrays, f"{path}.{key}".lstrip(".")) for key, item in items}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray):
        if value.dtype.kind == "U":
            return {"text": value.tolist()}
        if value.dtype.kind not in "biuf":
            raise TypeError(f"{path} has the type {value.dtype}, which cannot be stored")
        arrays[path] = value
        return {"array": path}
    if tag := TAGS.get(f"{type(value).__module__}.{type(value).__name__}"):
        attributes = RECORDS[tag].attributes()
        if unlisted := {field.name for field in fields(value)} - set(attributes.values()):
            raise TypeError(f"the schema of {tag} lacks {', '.join(sorted(unlisted))}")
        items = ((stored, getattr(value, attribute)) for stored, attribute in attributes.items())
        return {"record": tag, "fields": members(items)}
    if isinstance(value, Mapping):
        return {"mapping": members(value.items())}
    if isinstance(value, list | tuple):
        items_in_order = list(members(enumerate(value)).values())
        return items_in_order if isinstance(value, list) else {"tuple": items_in_order}
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if value is None or isinstance(value, str | int | float):
        return value
    raise TypeError(f"{path} is a {type(value).__name__}, which cannot be stored")


def unpack(packed: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    def build(node: Any) -> Any:
        match node:
            case list():
                return [build(item) for item in node]
            case {"text": texts}:
                return np.array(texts, dtype=str)
            case {"array": name}:
                return arrays[name]
            case {"record": tag, "fields": members}:
                attributes = RECORDS[tag].attributes()
                return RECORDS[tag].dataclass()(**{attributes[key]: build(members[key]) for key in members})
            case {"mapping": members}:
                return {key: build(item) for key, item in members.items()}
            case {"tuple": items}:
                return tuple(build(items))
            case {"float": text}:
                return float(text)
        return node

    return build(packed)


def as_stored(value: Any) -> Any:
    """Return `value` as an archive would give it back: with plain numbers, and arrays in row order."""
    arrays: dict[str, np.ndarray] = {}
    packed = pack(value, arrays)
    return unpack(packed, {name: np.asarray(array, order="C") for name, array in arrays.items()})
