"""Notice an input that changes, by its files' sizes, times and samples, or its objects' ETags."""

import os
import re
import stat
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

from sft_dask.errors import InputError, StorageError
from sft_dask.io.stores.fingerprints import fingerprint
from sft_dask.io.stores.locations import LOCK_SUFFIX, file_stamp, filesystem, is_local, listing, sampled_stamp
from sft_dask.silencing import keeping_filters

FEW_FILES = 64
"""Of an input with more files than this, a task of a lazy result checks only those around its own rows."""


class ChangedInput(InputError, StorageError):
    """An input is no longer what it was when it was opened."""


@dataclass(frozen=True)
class Version:
    """What the file or folder at `url` was when it was opened."""

    url: str
    digest: str

    @classmethod
    def of(cls, url: str, links: list[str] | None = None) -> Self:
        """`links` gets the symbolic links that a folder holds."""
        return cls(url, _digest(_stamps(url, links)))

    def has_changed(self) -> bool:
        return Version.of(self.url) != self

    def shares(self, edges: Sequence[int]) -> list["Watched"]:
        """Return what to check for each range of rows. Listing a store in every task would be quadratic."""
        stamps = _stamps(self.url)
        if _digest(stamps) != self.digest:
            raise _changed(self.url)
        if len(stamps) <= FEW_FILES:
            return [self] * (len(edges) - 1)
        arrays: dict[str, list[str]] = {}
        for name in sorted(stamps, key=_in_numerical_order):
            arrays.setdefault(re.split(r"\d", name)[0], []).append(name)

        def around(start: int, stop: int) -> Iterator[str]:
            for names in arrays.values():
                first, last = (len(names) * edge // edges[-1] for edge in (start, stop))
                margin = last - first + 1
                yield from names[max(0, first - margin) : last + margin]

        return [_Files(self.url, {name: stamps[name] for name in around(*ends)}) for ends in pairwise(edges)]


@dataclass(frozen=True)
class _Files:
    url: str
    stamps: Mapping[str, str]

    def has_changed(self) -> bool:
        return any(_stamps(f"{self.url}/{name}") != {"": stamp} for name, stamp in self.stamps.items())


Watched = Version | _Files


def check_unchanged(versions: Iterable[Watched], symptom: Exception | None = None) -> None:
    for version in versions:
        if version.has_changed():
            raise _changed(version.url, symptom) from symptom


@contextmanager
def watching(versions: Iterable[Watched]) -> Iterator[None]:
    """Raise after the block if an input has changed."""
    with blaming(versions):
        yield
    check_unchanged(versions)


@contextmanager
def blaming(versions: Iterable[Watched]) -> Iterator[None]:
    """If the block fails and an input has changed, raise that as the true cause."""
    try:
        with keeping_filters:  # every read, pass and fit comes through here
            yield
    except ChangedInput:
        raise
    except Exception as error:
        try:
            check_unchanged(versions, error)
        except ChangedInput:
            raise
        except OSError:
            pass  # the store is out of reach, which the first error tells
        raise


def _changed(url: str, symptom: Exception | None = None) -> ChangedInput:
    return ChangedInput(
        f"{url} changed while it was being read{f' ({symptom})' if symptom else ''}, so the result was "
        "not kept. Run this again once nothing is writing to it"
    )


def _stamps(url: str, links: list[str] | None = None) -> dict[str, str]:
    with suppress(FileNotFoundError, NotADirectoryError):
        if is_local(url):
            return dict(_local_stamps(url, "", [] if links is None else links, ()))
        if not url.startswith("http"):
            return listing(url)
        if not url.partition("?")[0].endswith(".zarr") and ".zarr/" not in url:  # web servers do not list
            fs, path = filesystem(url)
            return {"": file_stamp(fs.info(path))}
    return {}


def _local_stamps(
    path: str, name: str, links: list[str], above: tuple[int, ...]
) -> Iterator[tuple[str, str]]:
    """Links are followed, as readers follow them."""
    status = os.stat(path)  # noqa: PTH116
    if stat.S_ISREG(status.st_mode):
        yield name, sampled_stamp(path, status.st_size, status.st_mtime, status.st_ctime)
    elif stat.S_ISDIR(status.st_mode) and status.st_ino not in above:
        for entry in list(os.scandir(path)):
            if entry.is_symlink():
                links.append(entry.path)
            if not entry.name.endswith((LOCK_SUFFIX, ".DS_Store")):
                with suppress(FileNotFoundError, PermissionError):
                    inner = f"{name}/{entry.name}" if name else entry.name
                    yield from _local_stamps(entry.path, inner, links, (*above, status.st_ino))


def _digest(stamps: Mapping[str, str]) -> str:
    return fingerprint(repr(sorted(stamps.items())))


def _in_numerical_order(name: str) -> list[tuple[int, str]]:
    return [(len(part) if part.isdigit() else 0, part) for part in re.split(r"(\d+)", name)]
