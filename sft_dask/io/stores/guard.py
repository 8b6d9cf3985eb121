"""What makes a command safe: it alone writes its outputs, they lie apart from its inputs, and those stay put.

`guarding` opens the scope. Opening an input within it calls `watch`, and every writer calls `confirm`
before it puts an output in place, so a command needs no checks of its own.
"""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from itertools import permutations

from sft_dask.errors import PathError
from sft_dask.io.stores.locations import absolute_url, canonical_url, lies_in
from sft_dask.io.stores.locks import OutputInUse, locked
from sft_dask.io.stores.versions import Version, check_unchanged
from sft_dask.silencing import keeping_filters

Path = str | os.PathLike[str]


@dataclass(frozen=True)
class _Scope:
    outputs: dict[str, Callable[[], None]] = field(default_factory=dict)
    """Each output, with the check that its lock still holds."""
    inputs: list[str] = field(default_factory=list)
    versions: list[Version] = field(default_factory=list)


_scope: ContextVar[_Scope | None] = ContextVar("guard", default=None)


@contextmanager
def guarding(
    *outputs: Path | None, inputs: Iterable[Path] = (), writer: str = "a Python program", patience: float = 0
) -> Iterator[None]:
    """Hold the outputs, except those within what an enclosing scope holds.

    `inputs` are paths that are read other than as rows, such as a model's. Others are told of `writer`.
    `patience` is how many seconds to wait for an output that is in use.
    """
    outer = _scope.get() or _Scope()
    urls = [absolute_url(output) for output in outputs if output is not None]
    for one, other in permutations(urls, 2):
        if lies_in(one, other):
            raise PathError(f"the outputs {one} and {other} must be apart: neither may hold the other")
    urls = [url for url in urls if not any(lies_in(url, held) for held in outer.outputs)]
    scope = _Scope(dict(outer.outputs), outer.inputs, outer.versions)
    scope.inputs.extend(map(absolute_url, inputs))
    _check_apart(scope.inputs, urls)
    with keeping_filters, ExitStack() as stack:
        for url in urls:
            scope.outputs[url] = _lock(stack, url, writer, time.monotonic() + patience)
        stack.callback(_scope.reset, _scope.set(scope))
        yield


def keep_apart(url: str, replaceable: bool = False) -> None:
    """Refuse an input that holds an output or lies in one. A `replaceable` one may be the output itself."""
    if (scope := _scope.get()) and not (
        replaceable and canonical_url(url) in map(canonical_url, scope.outputs)
    ):
        _check_apart([url], scope.outputs)
        scope.inputs.append(url)


def watch(url: str) -> Version:
    """Note an input that is about to be read, and return its version."""
    keep_apart(url)
    links: list[str] = []
    version = Version.of(url, links)
    for link in links:
        keep_apart(link)
    if (scope := _scope.get()) and version not in scope.versions:
        scope.versions.append(version)
    return version


def is_held(url: Path) -> bool:
    """Say whether an enclosing scope holds this output."""
    return absolute_url(url) in (_scope.get() or _Scope()).outputs


def confirm_locks() -> None:
    for confirm_lock in (_scope.get() or _Scope()).outputs.values():
        confirm_lock()


def confirm(url: str | None = None) -> None:
    """Raise unless a result may be kept. The inputs are not listed again for each part of an output."""
    scope = _scope.get() or _Scope()
    if url is None or url in scope.outputs:
        check_unchanged(scope.versions)
    confirm_locks()


def _check_apart(inputs: Iterable[str], outputs: Iterable[str]) -> None:
    for output in outputs:
        for data in inputs:
            if lies_in(data, output):
                raise PathError(f"writing {output} would replace the input {data}. Write it elsewhere")
            if lies_in(output, data):
                raise PathError(f"{output} lies inside the input {data}. Write it elsewhere")


def _lock(stack: ExitStack, url: str, writer: str, deadline: float) -> Callable[[], None]:
    while True:
        try:
            return stack.enter_context(locked(url, writer))
        except OutputInUse:
            if time.monotonic() >= deadline:
                raise
            time.sleep(0.5)
