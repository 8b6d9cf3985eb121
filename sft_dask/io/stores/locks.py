"""One writer for each output: a file lock on a disk, and a lease on S3."""

import errno
import json
import os
import posixpath
import socket
import threading
import time
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from pathlib import Path
from typing import Any
from uuid import uuid4

import filelock
import psutil

from sft_dask.errors import PathError, StorageError
from sft_dask.io.stores.locations import LOCK_SUFFIX, canonical_url, filesystem, is_local, is_s3

LEASE_SECONDS, RENEWAL_SECONDS = 20, 4
Holder = dict[str, Any]
_held_here: dict[str, Holder] = {}
"""The outputs of this process. On a store with neither locks nor leases, only these are known."""


class OutputInUse(PathError):
    """Another writer holds this output."""


@contextmanager
def locked(url: str, writer: str) -> Iterator[Callable[[], None]]:
    """Be the only writer of `url`, or raise `OutputInUse`. Yield a check that this still holds."""
    place, holder = canonical_url(url), _holder(writer)
    if (other := _held_here.setdefault(place, holder)) is not holder:
        raise _refusal(url, other)
    with ExitStack() as stack:
        stack.callback(_held_here.pop, place)
        confirm: Callable[[], None] = _nothing
        if is_local(place) or is_s3(place):
            try:
                confirm = _take(stack, url, place, holder)
            except StorageError:
                raise
            except OSError as error:
                kind = StorageError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) else PathError
                raise kind(f"cannot write {url}: {error.strerror or error}") from error
        yield confirm


def _take(stack: ExitStack, url: str, place: str, holder: Holder) -> Callable[[], None]:
    """The lock lies beside the output, or inside a folder beside which nothing may be written."""
    lock, paths = (_file_lock, os.path) if is_local(place) else (_lease, posixpath)
    parent, name = paths.split(place)
    try:
        if parent != "s3:":
            return stack.enter_context(lock(url, paths.join(parent, f".{name}{LOCK_SUFFIX}"), holder))
    except OSError as error:
        is_forbidden = isinstance(error, PermissionError) or error.errno == errno.EROFS
        if not is_forbidden or (is_local(place) and not Path(place).is_dir()):
            raise
    return stack.enter_context(lock(url, paths.join(place, LOCK_SUFFIX), holder))


@contextmanager
def _file_lock(url: str, name: str, holder: Holder) -> Iterator[Callable[[], None]]:
    """The system releases the lock of a process that dies, so the file that it leaves blocks nobody."""

    def sign(descriptor: int) -> None:
        os.ftruncate(descriptor, 0)
        os.write(descriptor, json.dumps(holder).encode())

    path = Path(name)
    # Another account must be able to take over the file of a writer that was killed.
    lock = filelock.FileLock(path, mode=0o666, blocking=False, on_acquired=sign)
    with ExitStack() as stack:
        for folder in reversed(path.parents):
            if not folder.exists():
                stack.callback(_quietly, folder.rmdir)  # unless the output is there by then
        try:
            stack.enter_context(lock)
        except filelock.Timeout:
            raise _refusal(url, _signature(path)) from None
        except OSError as error:
            if error.errno not in (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP):
                raise
            message = f"the file system of {url} has no locks, so a second writer would not be refused"
            warnings.warn(message, stacklevel=2)
        stack.callback(_quietly, path.unlink)
        yield _nothing


def _signature(path: Path) -> Holder:
    for _ in range(20):  # the holder signs just after it locks
        with suppress(OSError, ValueError):
            return dict(json.loads(path.read_bytes()))
        time.sleep(0.05)
    return {}


class _Lease:
    """An object that its holder rewrites every few seconds, each time on condition that nobody else has."""

    def __init__(self, url: str, name: str, holder: Holder) -> None:
        self.url, self.holder = url, holder
        self.fs, path = filesystem(name)
        self.address = dict(zip(("Bucket", "Key"), self.fs.split_path(path), strict=False))
        self.etag, self.renewed, self.is_lost = "", 0.0, False
        self.turn, self.ended = threading.Lock(), threading.Event()

    def take(self) -> None:
        found = self._look()
        if found is None or found["age"] > LEASE_SECONDS or _has_died(found["holder"]):
            if self._write({"IfMatch": found["ETag"]} if found else {"IfNoneMatch": "*"}):
                return
            found = self._look()
        lapse = f" If it was killed, its lease ends within {LEASE_SECONDS} s"
        raise _refusal(self.url, found["holder"] if found else {}, lapse)

    def keep(self) -> None:
        while not self.ended.wait(RENEWAL_SECONDS / 2):
            _quietly(self.confirm)  # the next write reports the fault

    def confirm(self) -> None:
        with self.turn:
            if not self.is_lost and time.time() - self.renewed > RENEWAL_SECONDS:
                self.is_lost = not self._write({"IfMatch": self.etag})
        if self.is_lost:
            raise StorageError(
                f"another writer took over {self.url} while this one was stalled or cut off for more than "
                f"{LEASE_SECONDS} s, so this one stops"
            )

    def release(self) -> None:
        self.confirm()
        self.fs.call_s3("delete_object", **self.address)

    def _write(self, condition: dict[str, str]) -> bool:
        began, signature = time.time(), json.dumps(self.holder)
        body = f"{signature}\n{uuid4().hex}\n".encode()  # each write needs an ETag of its own
        try:
            request = self.address | condition | {"Body": body, "Metadata": {"holder": signature}}
            self.etag = self.fs.call_s3("put_object", **request)["ETag"]
        except OSError as error:
            reply = getattr(error.__cause__, "response", {})
            status = reply.get("ResponseMetadata", {}).get("HTTPStatusCode")
            if status == 501 and condition:  # a server without conditional writes
                return self._is_free() and self._write({})
            if status not in (404, 409, 412) or (status == 404 and "IfMatch" not in condition):
                raise
            # A request whose reply was lost is sent again, and then collides with itself.
            if (found := self._look()) is None or found["holder"] != self.holder:
                return False
            self.etag = found["ETag"]
        self.renewed = began
        return True

    def _is_free(self) -> bool:
        return not self.etag or (self._look() or {}).get("ETag") == self.etag

    def _look(self) -> dict[str, Any] | None:
        try:
            found = self.fs.call_s3("head_object", **self.address)
        except FileNotFoundError:
            return None
        # The server's clock gives the age, since hosts' clocks differ.
        date = found["ResponseMetadata"]["HTTPHeaders"].get("date")
        now = parsedate_to_datetime(date).replace(tzinfo=UTC) if date else datetime.now(UTC)
        holder = json.loads(found["Metadata"].get("holder", "{}"))
        return {"ETag": found["ETag"], "age": (now - found["LastModified"]).total_seconds(), "holder": holder}


@contextmanager
def _lease(url: str, name: str, holder: Holder) -> Iterator[Callable[[], None]]:
    lease = _Lease(url, name, holder)
    lease.take()
    keeper = threading.Thread(target=lease.keep, daemon=True)
    keeper.start()
    try:
        yield lease.confirm
    finally:
        lease.ended.set()
        keeper.join()
        _quietly(lease.release)  # a lease that stays ends by itself


def _holder(writer: str) -> Holder:
    return {
        "writer": writer,
        "process": os.getpid(),
        "host": socket.gethostname(),
        "since": f"{datetime.now(UTC):%Y-%m-%d %H:%M:%S} UTC",
        "process_table": _process_table(),
        "token": uuid4().hex,
    }


def _process_table() -> str | None:
    """Name the numbering of processes that this one sees. Containers can share a host name, but not this."""
    with suppress(OSError):
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {Path('/proc/self/ns/pid').readlink()}"
    return None


def _has_died(holder: Holder) -> bool:
    if not holder.get("process_table") or holder["process_table"] != _process_table():
        return False
    with suppress(psutil.NoSuchProcess):
        process = psutil.Process(holder["process"])
        return process.pid == os.getpid() or process.status() == psutil.STATUS_ZOMBIE
    return True


def _refusal(url: str, holder: Holder, more: str = "") -> OutputInUse:
    who = f": process {holder['process']} on {holder['host']}, since {holder['since']}" if holder else ""
    return OutputInUse(
        f"{holder.get('writer', 'another command')} is already writing {url}{who}. "
        f"Wait for it, stop it, or write elsewhere.{more}"
    )


def _quietly(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()


def _nothing() -> None:
    pass
