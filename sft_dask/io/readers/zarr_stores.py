"""Find a Zarr array from a path or an object."""

from contextlib import suppress
from typing import Any

import zarr
from zarr.storage import FsspecStore, LocalStore, ZipStore

from sft_dask.errors import InputError, PathError, import_extra
from sft_dask.io.readers.base import Request, reading, some
from sft_dask.io.readers.cf import PACKING
from sft_dask.io.readers.internals import listed
from sft_dask.io.readers.trees import Node, Tree
from sft_dask.io.readers.zarr_arrays import METADATA, Place, ZarrReader, check_mark
from sft_dask.io.rows import Reader
from sft_dask.io.stores.locations import MARK, absolute_url, filesystem, listing
from sft_dask.silencing import ignoring

_NODE_FILES = ("zarr.json", ".zarray", ".zgroup")


class ZarrTree(Tree):
    def __init__(self, place: Place, request: Request, unpack: bool = True) -> None:
        self.place, self.request, self.name, self.unpack = place, request, place.name(""), unpack
        self.store = place.store()
        self.opened: dict[str, Any] = {}

    def _open(self, path: str) -> Any:
        if path not in self.opened:
            with reading(self.place.name(path)):
                try:
                    self.opened[path] = self._find(path)
                except (KeyError, ValueError) as error:
                    fault = f"a codec or metadata that zarr {zarr.__version__} does not know"
                    raise InputError(f"{self.place.name(path)} has {fault}: {error}") from error
        return self.opened[path]

    def _find(self, path: str) -> Any:
        # One format at a time, since some web servers forbid what they lack.
        for version in (3, 2):
            with suppress(FileNotFoundError):
                # Consolidated metadata would let one unknown array block the rest, and may be stale.
                return zarr.open(self.store, path=path, mode="r", zarr_format=version, use_consolidated=False)
        return None

    def node(self, path: str) -> Node | None:
        found = self._open(path)
        if found is None:
            return None
        attrs = dict(found.attrs)
        check_mark(attrs.get(MARK), self.place.name(path))
        if isinstance(found, zarr.Group):
            return Node(attrs=attrs)
        dimensions = getattr(found.metadata, "dimension_names", None) or attrs.get("_ARRAY_DIMENSIONS", ())
        if dimensions and found.metadata.zarr_format == 2 and found.metadata.fill_value is not None:
            attrs.setdefault("_FillValue", found.metadata.fill_value)  # where xarray keeps it in format 2
        attrs = {key: value for key, value in attrs.items() if self.unpack or key not in PACKING}
        return Node(found.shape, found.dtype, attrs, tuple(dimensions))

    def children(self, path: str) -> list[str]:
        with reading(self.place.name(path)):
            names = listed(self.store.list_dir(path)) if self.store.supports_listing else ()
            # A web server that cannot list may still serve consolidated metadata.
            names = names or tuple(zarr.open_group(self.store, path=path, mode="r"))
        return sorted({name.strip("/") for name in names if not name.endswith(METADATA)})

    def array(self, path: str) -> Reader:
        # AnnData's masks are all false unless a value is missing, and so are seldom written.
        request = self.request.with_options(missing_chunks="fill") if path.endswith("/mask") else self.request
        with reading(self.place.name(path)):
            return ZarrReader(self.place, path, self._open(path), request)

    def element(self, path: str) -> Any:
        anndata, found = import_extra("anndata", "anndata"), self._open(path)
        with reading(self.place.name(path)), ignoring(anndata.OldFormatWarning):
            is_old_file = isinstance(found, zarr.Group) and "encoding-type" not in found.attrs
            return anndata.read_zarr(found) if is_old_file else anndata.io.read_elem(found)


def is_node(url: str) -> bool:
    fs, path = filesystem(url)
    return any(fs.exists(f"{path}/{name}") for name in _NODE_FILES)


def is_web_store(url: str) -> bool:
    return url.startswith("http") and "?" not in url and is_node(url)


def in_folder(url: str, member: str, request: Request) -> tuple[Tree, str]:
    if not member and not is_node(url):
        inner = [key.rpartition("/")[0] for key in listing(url) if key.endswith(_NODE_FILES)]
        inner = sorted({name for name in inner if name.rpartition("/")[0] not in inner})
        if len(inner) != 1:
            raise PathError(f"{url} has no Zarr metadata" + (f". Name one of {some(inner)}" if inner else ""))
        url = f"{url}/{inner[0]}"
    place, path = _from_root(url, member)
    return ZarrTree(place, request), path


def in_zip(url: str, member: str, request: Request) -> tuple[Tree, str]:
    place = Place(url, zipped=True)
    nodes = [key for key in place.listing("") if key.rpartition("/")[2] in _NODE_FILES]
    if not nodes:
        raise InputError(f"{url} is a zip file with no Zarr store in it. Unpack it first")
    # Zipping a folder puts the store one level down.
    top = min(nodes, key=lambda key: key.count("/")).rpartition("/")[0]
    path = member if f"{member}/".startswith(f"{top}/") else f"{top}/{member}".strip("/")
    return ZarrTree(place, request), path


def of_object(node: Any, request: Request, unpack: bool = True) -> tuple[Tree, str]:
    place, path = _place_of(node)
    return ZarrTree(place, request, unpack), path


def _place_of(node: Any) -> tuple[Place, str]:
    store = node.store
    if type(store) is LocalStore:
        return _from_root(absolute_url(store.root), node.path)
    if type(store) is ZipStore and store.read_only:
        return Place(absolute_url(store.path), zipped=True), node.path
    if type(store) is FsspecStore:
        fs = getattr(store.fs, "sync_fs", store.fs)
        # A filesystem with settings of its own may not be the one that its URL gives elsewhere.
        if not {key for key, value in fs.storage_options.items() if value} - {"asynchronous", "auto_mkdir"}:
            return _from_root(absolute_url(fs.unstrip_protocol(store.path)), node.path)
    return Place(None, store=store), node.path


def _from_root(url: str, path: str) -> tuple[Place, str]:
    """Start from the outermost enclosing group, which may hold the names of rows and columns."""
    parent, _, last = url.rpartition("/")
    # The right to read an array need not extend to its parent.
    with suppress(OSError):
        if parent and not parent.endswith("/") and "::" not in url and is_node(parent):
            return _from_root(parent, f"{last}/{path}".rstrip("/"))
    return Place(url), path
