"""Turn nested records into JSON and plain arrays, and back. Only the schema's types are built."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from typing import Any

import numpy as np

from sft_dask.io.schema import RENAMED, TAGS, build_record


def pack(value: Any, arrays: dict[str, Any], path: str = "", any_object: bool = False) -> Any:
    """Return the JSON form of `value`, and put its numeric arrays in `arrays`, named by their paths.

    For a pickle, `any_object` puts there too what no archive can hold, such as a user's own estimator.
    """

    def members(items: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
        return {str(key): pack(item, arrays, f"{path}.{key}".lstrip("."), any_object) for key, item in items}

    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, np.ndarray) and value.dtype.kind == "U":
        return {"text": value.tolist()}
    if tag := TAGS.get(f"{type(value).__module__}.{type(value).__name__}"):
        stored = {attribute: name for name, attribute in RENAMED.get(tag, {}).items()}
        items = ((stored.get(field.name, field.name), getattr(value, field.name)) for field in fields(value))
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
    if any_object or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf"):
        arrays[path] = value
        return {"array": path}
    raise TypeError(
        f"{path} is of type {getattr(value, 'dtype', type(value).__name__)}, which cannot be stored"
    )


def unpack(
    packed: Any, arrays: Mapping[str, Any], record: Callable[[str, dict[str, Any]], Any] = build_record
) -> Any:
    """`record` builds an object from its tag and its stored fields."""

    def build(node: Any) -> Any:
        match node:
            case list():
                return [build(item) for item in node]
            case {"text": texts}:
                return np.array(texts, dtype=str)
            case {"array": name}:
                return arrays[name]
            case {"record": tag, "fields": members}:
                return record(tag, {key: build(item) for key, item in members.items()})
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
