"""The errors and warnings that the package raises on purpose."""

import difflib
import importlib
import re
from collections.abc import Iterable
from types import ModuleType

_SECRETS = (
    # A password, which may hold "@" or "/". A port is none, nor is the next URL of a chain.
    re.compile(r"(://[^\s/:?]*:)(?!\d+(?:/|::)|:\w+://)(?:(?!://)\S){1,2000}(?=@)"),
    # A token in place of a user's name. Azure's URLs have a container there.
    re.compile(r"(https?://)[^\s/:?@]+(?=@)", re.IGNORECASE),
    # A query, whose signature each service names differently. Libraries also quote paths without the host.
    re.compile(r"(?<![^\s/])([^\s/?]*\?)(?=[\w%.-]+=|[\w%.-]{16})(?:(?!::)[^\s'\"<>])*[^\s'\"<>.,:;)]"),
)


def redacted(text: str) -> str:
    """Replace the passwords, tokens and queries of all URLs in a text by "***"."""
    for secret in _SECRETS:
        text = secret.sub(r"\1***", text)
    return text


class _Redacted(Exception):
    """Messages quote URLs, and libraries' messages that quote them."""

    def __str__(self) -> str:
        return redacted(super().__str__())

    def __repr__(self) -> str:
        return redacted(super().__repr__())


class InputError(_Redacted, ValueError):
    """An argument, a setting or the data is wrong. The message names which, and why."""


class StorageError(_Redacted, OSError):
    """A store is missing, damaged, unreachable or cannot be written."""


class PathError(StorageError):
    """A path that the user gave is wrong: an input is missing, or an output is taken."""


class ClusterError(_Redacted, RuntimeError):
    """The cluster failed while it did the work."""


class DataWarning(_Redacted, UserWarning):
    """The data was read, but may not be what the user meant."""


class TransferWarning(_Redacted, UserWarning):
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


def failed_check(*texts: str) -> InputError:
    """Return the refusal of data whose answers are known to be wrong."""
    remedy = "To go on all the same, pass --on-failed-check warn (in Python, on_failed_check='warn')"
    return InputError(". ".join((*texts, remedy)))
