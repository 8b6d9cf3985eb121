"""The errors and warnings that the package raises on purpose."""

import difflib
import importlib
from collections.abc import Iterable
from types import ModuleType


class InputError(ValueError):
    """An argument, a setting or the data is wrong. The message names which, and why."""


class StorageError(OSError):
    """A store is missing, damaged, unreachable or cannot be written."""


class PathError(StorageError):
    """A path that the user gave is wrong: an input is missing, or an output is taken."""


class ClusterError(RuntimeError):
    """The cluster failed while it did the work."""


class DataWarning(UserWarning):
    """The data was read, but may not be what the user meant."""


class TransferWarning(UserWarning):
    """The fit finished, but its answers deserve less trust than usual."""


def suggestion(word: str, valid: Iterable[str]) -> str:
    """Return ". Did you mean ...?" with the nearest valid name, or nothing if none is near."""
    nearest = difflib.get_close_matches(word, list(valid), n=1, cutoff=0.5)
    return f". Did you mean {nearest[0]!r}?" if nearest else ""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(f"this needs the package {module}: pip install 'sft-dask[{extra}]'") from error
