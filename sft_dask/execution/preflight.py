"""Before work starts: does every worker run this release, and can it reach the data?"""

import asyncio
import logging
import os
import pickle
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakKeyDictionary

from sft_dask import __version__
from sft_dask.errors import InputError, PathError, redacted
from sft_dask.execution.context import WorkerLeft, awaited, workers_of
from sft_dask.io.memory import DaskReader
from sft_dask.io.rows import Column, Rows
from sft_dask.io.stores.locations import absolute_url, filesystem, is_local
from sft_dask.numerics.devices import use_device

SCHEDULER = "the scheduler"
PYTHON = f"Python {sys.version_info.major}.{sys.version_info.minor}"
_passed: WeakKeyDictionary[Any, set[tuple[str, str]]] = WeakKeyDictionary()
"""For each client, who has passed which check. A repeat then costs one request to the scheduler."""


def check_workers(client: Any, reads: Iterable[Rows | Column] = (), writes: Iterable[str] = ()) -> None:
    """Raise an error that names each worker at fault. `writes` are the outputs that workers will write."""
    if client is None:
        return
    workers, passed = workers_of(client), _passed.setdefault(client, set())

    def unchecked(subject: str) -> list[str]:
        return [address for address in workers if (address, subject) not in passed]

    if (SCHEDULER, "") not in passed or unchecked(""):
        _check_software(client, unchecked(""), workers)
        _faults(client, unchecked(""), _redact_logs)
        passed.update((address, "") for address in (SCHEDULER, *workers))
    for data in reads:
        url = data.reader.url
        if url is None or isinstance(data.reader, DaskReader):
            continue  # the driver sends these rows
        if faults := _faults(client, unchecked(url), data.reader.check_visible):
            raise PathError(_blame(faults, workers, f"cannot read {data.name}") + _remedy(url))
        passed.update((address, url) for address in workers)
    for url in map(absolute_url, writes):
        with _marker_at(url) as marker:
            if faults := _faults(client, list(workers), partial(_write_beside, marker)):
                raise PathError(_blame(faults, workers, f"cannot write {url}") + _remedy(url))


def check_device(client: Any, device: str) -> None:
    """Raise unless every worker has `device`. Without a client, this machine must have it."""
    if client is None:
        use_device(device)
    elif device != "cpu":
        check_workers(client)
        workers = workers_of(client)
        if faults := _faults(client, list(workers), partial(use_device, device)):
            raise InputError(_blame(faults, workers, f"cannot use device={device!r}"))


def check_writable(url: str) -> None:
    """Raise unless this process could write an output, which it may not try until hours from now."""
    with _marker_at(absolute_url(url)):
        pass


def _check_software(client: Any, addresses: list[str], workers: Mapping[str, Any]) -> None:
    # Nested, so that it travels by value and runs where sft_dask is absent.
    def release() -> str:
        try:
            import sft_dask
        except ImportError:
            return "no sft-dask"
        return f"sft-dask {getattr(sft_dask, '__version__', 'of an unknown release')}"

    def refuse(found: Mapping[str, str], wanted: str, remedy: str) -> None:
        if faults := {who: f"it has {has}" for who, has in found.items() if has != wanted}:
            blame = _blame(faults, workers, f"must have {wanted}, as this process does")
            raise InputError(f"{blame}. {remedy}")

    # Code that travels by value can crash another Python, so that comes first.
    hosts = {SCHEDULER: client.sync(client.scheduler.versions)}
    hosts |= _answers(client, addresses, partial(client.scheduler.broadcast, msg={"op": "versions"}))
    pythons = {who: "Python {}.{}".format(*host["host"]["python"].split(".")) for who, host in hosts.items()}
    refuse(pythons, PYTHON, "Use one environment or image everywhere")
    found = {SCHEDULER: client.run_on_scheduler(release)}
    found |= _answers(client, addresses, partial(client.run, release))
    refuse(found, f"sft-dask {__version__}", "Install this release there, and restart it")


def _redact_logs() -> None:
    """A worker logs each failed task's error, in which a library may quote a signed URL."""
    logging.getLogger("distributed.worker").addFilter(_redact)


def _redact(record: logging.LogRecord) -> bool:
    record.msg, record.args = redacted(record.getMessage()), ()
    return True


def _answers(client: Any, addresses: list[str], ask: Callable[..., Any]) -> dict[str, Any]:
    """Return the replies to `ask(workers=...)`. A worker that leaves is no fault, and is not waited for."""

    async def asking() -> Any:  # on its own event loop, a client's methods are coroutines
        return await ask(workers=addresses, on_error="ignore")

    while addresses:
        with suppress(WorkerLeft):
            return dict(awaited(client, asking(), addresses))
        addresses = [address for address in workers_of(client) if address in addresses]
    return {}


def _faults(client: Any, addresses: list[str], check: Callable[[], object]) -> dict[str, str]:
    answers = _answers(client, addresses, partial(client.run, _attempt, pickle.dumps(check)))
    return {address: fault for address, fault in answers.items() if fault}


async def _attempt(check: bytes) -> str:
    """Run off the worker's event loop, which a slow store would stall. A missing extra is a fault too."""
    try:
        await asyncio.to_thread(lambda: pickle.loads(check)())
    except Exception as error:
        return str(error) or type(error).__name__
    return ""


@contextmanager
def _marker_at(url: str) -> Iterator[str]:
    """Leave a file that workers must see: a folder of the same name on their own disks will not do."""
    folder = url
    if is_local(url):
        folder = next(str(place) for place in (Path(url), *Path(url).parents) if os.path.isdir(place))  # noqa: PTH112
    # Outputs overlook a leftover whose name ends in .partial.
    marker = f"{folder.rstrip('/')}/.sft-dask-check-{uuid4().hex}.partial"
    fs, path = filesystem(marker)
    try:
        fs.pipe_file(path, b"")
    except OSError as error:
        raise PathError(f"cannot write {url}: {error.strerror or error}") from error
    try:
        yield marker
    finally:
        with suppress(OSError):
            fs.rm_file(path)


def _write_beside(marker: str) -> None:
    fs, path = filesystem(marker)
    if is_local(marker):
        with suppress(OSError):
            next(Path(path).parent.iterdir(), None)  # NFS may hold an old listing until asked again
    if not fs.exists(path):
        raise PathError(f"it does not see what this process wrote in {marker.rpartition('/')[0]}")
    own = f"{path}.{uuid4().hex}.partial"
    fs.pipe_file(own, b"")
    fs.rm_file(own)


def _blame(faults: Mapping[str, str], workers: Mapping[str, Any], what: str) -> str:
    def title(who: str) -> str:
        name = workers.get(who, {}).get("name", who)
        return who if who == SCHEDULER else f"worker {who}" + (f" ({name})" if name != who else "")

    first, *others = faults
    text = f"{title(first)} {what}: {faults[first].rstrip('.')}"
    if others:
        more = f" and {len(others) - 3} more" if len(others) > 3 else ""
        text += f". The check also fails on {', '.join(map(title, others[:3]))}{more}"
    return text


def _remedy(url: str) -> str:
    if is_local(url):
        return ". Mount the folder at the same path on every worker, with permission, or use an object store"
    return ". Each worker takes its credentials and endpoint from its own environment"
