"""A shortcut for the commonest Zarr layout on a disk: whole rows in each chunk, and at most one compressor.

Zarr copies each chunk once more, which costs `moments` of 256 columns a tenth to a fifth more CPU time.
Whatever is unusual or damaged is left to Zarr, and so are the error messages.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numcodecs import Blosc, Zstd


def blosc_length(chunk: Any) -> int:
    """Blosc trusts the length in its header, and decodes past the end of a shorter buffer."""
    return max(16, int.from_bytes(bytes(chunk[12:16]), "little"))


def _unblosc(chunk: np.ndarray) -> Any:
    if len(chunk) < blosc_length(chunk):
        raise ValueError("the chunk is truncated")
    return Blosc().decode(chunk)


_DECODERS: dict[str | None, Any] = {None: np.asarray, "zstd": Zstd().decode, "blosc": _unblosc}


@dataclass(frozen=True)
class RowChunks:
    folder: Path
    array: Any
    decode: Callable[[np.ndarray], Any]

    @classmethod
    def of(cls, folder: str, array: Any) -> RowChunks | None:
        """Return the shortcut to the array in `folder`, or None if its layout is another."""
        if array.dtype.kind not in "iuf" or not array.ndim or array.chunks[1:] != array.shape[1:]:
            return None
        metadata = array.metadata.to_dict()
        if metadata["zarr_format"] == 2:
            plain = metadata["order"] == "C" and not metadata["filters"]
            compressors = [metadata["compressor"]["id"]] if metadata["compressor"] else []
        else:
            first, *others = metadata["codecs"]
            byte_order = first.get("configuration", {}).get("endian") or sys.byteorder
            plain = first["name"] == "bytes" and byte_order == sys.byteorder and array.dtype.isnative
            compressors = [codec["name"] for codec in others]
        decode = _DECODERS.get(compressors[0] if compressors else None)
        return cls(Path(folder), array, decode) if plain and decode and len(compressors) < 2 else None

    def read(self, start: int, stop: int) -> np.ndarray | None:
        """Return the rows, or None if one of their chunks is absent or does not decode to its shape."""
        height, stop = self.array.chunks[0], min(stop, self.array.shape[0])
        if start >= stop:
            return None
        try:
            if start // height == (stop - 1) // height:
                return self._chunk(start // height)[start % height :][: stop - start]
            rows = np.empty((stop - start, *self.array.shape[1:]), self.array.dtype)
            for top in range(start - start % height, stop, height):
                first, last = max(top, start), min(top + height, stop)
                rows[first - start : last - start] = self._chunk(top // height)[first - top : last - top]
        except (OSError, ValueError, RuntimeError, SystemError, MemoryError):
            return None
        return rows

    def _chunk(self, number: int) -> np.ndarray:
        key = self.array.metadata.encode_chunk_key((number, *[0] * (self.array.ndim - 1)))
        decoded = self.decode(np.fromfile(self.folder / key, np.uint8))
        return np.frombuffer(decoded, self.array.dtype).reshape(self.array.chunks)
