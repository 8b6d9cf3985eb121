"""Who may read what is written on a disk. An object store's own policy decides that for its objects."""

import os
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sft_dask.io.stores.locations import is_local


def make_private(url: str) -> None:
    """Make a folder, or close an existing one, so that only its owner can enter it."""
    if is_local(url):
        Path(url).mkdir(stat.S_IRWXU, parents=True, exist_ok=True)
        _narrow(Path(url), stat.S_IRWXU)


def copy_access(earlier: Path, new: Path) -> None:
    """Give a file the mode, access list and group of the one that it replaces."""
    shutil.copystat(earlier, new)
    if (group := earlier.stat().st_gid) != new.stat().st_gid:
        try:
            os.chown(new, -1, group)
        except PermissionError:
            _narrow(new, ~stat.S_IRWXG)


@contextmanager
def keeping_access(url: str) -> Iterator[None]:
    """Let nobody read what the block adds to a Zarr folder who cannot read its zarr.json."""
    if not (is_local(url) and Path(url, "zarr.json").is_file()):
        yield
        return
    mode = Path(url, "zarr.json").stat().st_mode | stat.S_IRWXU
    allowed = mode | (mode & 0o044) >> 2  # who may read a file may enter a folder
    _narrow(Path(url), allowed)
    yield
    for path in Path(url).rglob("*"):
        if not path.is_symlink():
            _narrow(path, allowed)


def _narrow(path: Path, allowed: int) -> None:
    with suppress(PermissionError, FileNotFoundError):  # only an owner may change a mode
        mode = stat.S_IMODE(path.stat().st_mode)
        if excess := mode & 0o077 & ~allowed:
            path.chmod(mode ^ excess)
