"""NumPy's .npy and .npz files, and .fvecs, read by row range wherever they are not compressed."""

import io
import math
import struct
import zipfile
from typing import Any

import numpy as np
from numpy.lib import format as npy
from scipy import sparse

from sft_dask.errors import InputError, StorageError
from sft_dask.io.memory import ArrayReader
from sft_dask.io.readers.base import BLOCK_BYTES, Derived, FileReader, Opened, Request, open_file, reading
from sft_dask.io.readers.choosing import open_tree
from sft_dask.io.readers.encoded import Csr, checked_sparse
from sft_dask.io.readers.spool import MEMORY_BYTES, Spool
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.rows import Reader

Header = tuple[tuple[int, ...], bool, np.dtype[Any]]


class RawReader(FileReader):
    """An array's bytes at an offset in a file. A memory map would count against a worker's limit."""

    def __init__(self, url: str, offset: int, header: Header) -> None:
        super().__init__(url, offset)
        self.offset = offset
        self.shape, by_column, self.dtype = header
        self.by_column = by_column and len(self.shape) == 2

    def read(self, start: int, stop: int) -> Any:
        n_rows, size = max(0, min(stop, self.shape[0]) - start), self.dtype.itemsize
        out = np.empty((n_rows, *self.shape[1:]), self.dtype, order="F" if self.by_column else "C")
        with reading(self.origin), open_file(self.origin, cache_type="none") as file:
            if self.by_column:
                for column in range(self.shape[1]):
                    self._fill(file, out[:, column], (column * self.shape[0] + start) * size)
            else:
                self._fill(file, out, start * math.prod(self.shape[1:]) * size)
        return out

    def _fill(self, file: Any, out: np.ndarray, position: int) -> None:
        file.seek(self.offset + position)
        if out.size and file.readinto(out.reshape(-1).view(np.uint8).data) != out.nbytes:
            raise StorageError(f"{self.origin} is truncated")


def open_npy(url: str, member: str, request: Request) -> Opened:
    request.refuse_names("a .npy file", member)
    with open_file(url) as file:
        header = _read_header(file)
        offset = file.tell()
        _check(header, file.seek(0, 2) - offset, url)
    return Opened(RawReader(url, offset, header))


class _Fvecs(Derived):
    """Each vector comes after its length, which takes the room of one number."""

    def __init__(self, records: Reader) -> None:
        super().__init__(records)
        self.shape = (records.shape[0], records.shape[1] - 1)

    def read(self, start: int, stop: int) -> Any:
        records = self.parts[0].read(start, stop)
        if (wrong := records.view("<i4")[:, 0] != self.shape[1]).any():
            raise StorageError(f"{self.origin}: vector {start + wrong.argmax()} is not as long as the first")
        return np.ascontiguousarray(records[:, 1:])


def open_fvecs(url: str, member: str, request: Request) -> Opened:
    request.refuse_names("an .fvecs file", member)
    with open_file(url) as file:
        width, size = int.from_bytes(file.read(4), "little") + 1, file.seek(0, 2)
    if size % (4 * width):
        raise StorageError(f"{url} is truncated: vectors of {width - 1} do not fill its {size:,} bytes")
    return Opened(_Fvecs(RawReader(url, 0, ((size // (4 * width), width), False, np.dtype("<f4")))))


def open_npz(url: str, member: str, request: Request) -> Opened:
    tree = _Archive(url)
    if member or not {"format", "shape", "data"} <= set(tree.nodes):
        return open_tree(tree, member, request)
    request.refuse_names("a sparse matrix")
    with open_file(url) as file, np.load(file) as arrays:
        if arrays["format"].item() in ("csr", b"csr"):
            shape = tuple(arrays["shape"].tolist())
            return Opened(Csr(tree.array("data"), tree.array("indices"), tree.array("indptr"), shape, url))
        file.seek(0)
        matrix = sparse.load_npz(file)
    return Opened(ArrayReader(checked_sparse(type(matrix), matrix, None, url), url))


class _Archive(Tree):
    def __init__(self, url: str) -> None:
        self.name, self.nodes = url, {}
        with open_file(url) as file, zipfile.ZipFile(file) as archive:
            for entry in archive.namelist():
                with archive.open(entry) as member:
                    shape, _, dtype = _read_header(member)
                self.nodes[entry.removesuffix(".npy")] = Node(shape, dtype)

    def array(self, path: str) -> Reader:
        with open_file(self.name) as file, zipfile.ZipFile(file) as archive:
            entry = archive.getinfo(f"{path}.npy")
            with archive.open(entry) as member:
                header = shape, by_column, dtype = _read_header(member)
                _check(header, entry.file_size - member.tell(), f"{self.name}:{path}")
                # Small members are read through zipfile, which verifies their checksums.
                if entry.compress_type == zipfile.ZIP_STORED and entry.file_size > MEMORY_BYTES:
                    skipped = member.tell()
                    file.seek(entry.header_offset + 26)
                    extras = sum(struct.unpack("<HH", file.read(4)))
                    return RawReader(self.name, entry.header_offset + 30 + extras + skipped, header)
                if by_column or entry.file_size <= MEMORY_BYTES:
                    member.seek(0)
                    return ArrayReader(npy.read_array(member, allow_pickle=False), self.name)
                row_bytes = math.prod(shape[1:]) * dtype.itemsize
                pieces = iter(lambda: member.read(max(1, BLOCK_BYTES // row_bytes) * row_bytes), b"")
                return Spool(self.name, (np.frombuffer(raw, dtype).reshape(-1, *shape[1:]) for raw in pieces))


def _read_header(file: Any) -> Header:
    head = io.BytesIO(file.read(2**14))  # NumPy would read whatever length a damaged header claims
    version = npy.read_magic(head)
    header = (npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0)(head)
    file.seek(head.tell())
    return header


def _check(header: Header, n_bytes: int, name: str) -> None:
    shape, _, dtype = header
    if dtype.hasobject:
        raise InputError(
            f"{name} holds pickled objects, which could run code if opened. "
            "Save it again as array.astype(str) or array.astype(float)"
        )
    if min(shape, default=0) < 0 or math.prod(shape) * dtype.itemsize > n_bytes:
        raise StorageError(f"{name} is truncated: it claims the shape {shape}, but holds {n_bytes} bytes")
