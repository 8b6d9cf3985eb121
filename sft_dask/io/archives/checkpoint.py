"""The saved progress of one fit: its finished stages, under the fingerprints of its data and settings."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sft_dask.errors import InputError
from sft_dask.io.archives import archive
from sft_dask.io.archives.stages import Stages
from sft_dask.io.migrations.stamps import stamps_of_format
from sft_dask.io.schema import FORMAT_VERSION
from sft_dask.io.stores.guard import guarding, is_held
from sft_dask.io.stores.locations import absolute_url, listing
from sft_dask.io.stores.permissions import make_private
from sft_dask.io.stores.versions import Version, watching

KIND, STAGE = "checkpoint", "checkpoint stage"
SOLVER_STAGE = "solving"


class ForeignCheckpoint(InputError):
    """A checkpoint belongs to other data or settings."""


def open_checkpoint(
    url: archive.Path,
    identity: Mapping[str, Any],
    defaults: Mapping[str, Any],
    fingerprints: Callable[[], dict[str, Any]] = dict,
) -> Stages:
    """`identity` has each setting's fingerprint, and `fingerprints()` each input's. Others are refused.

    A setting that is newer than the checkpoint counts as having had its value in `defaults`.
    """
    found = archive.header(url := absolute_url(url)) or {}
    with stamps_of_format(found["format_version"] if found.get("complete") else FORMAT_VERSION):
        identity = {**fingerprints(), **identity}
    if not archive.holds(url, KIND):
        archive.check_free(url, KIND, overwrite=False)
        archive.remove(url)  # what an interrupted removal left belongs to no known fit
        archive.save(url, KIND, identity)
    saved = {**defaults, **archive.load(url, KIND)}
    if differing := [key for key in {**saved, **identity} if saved.get(key) != identity.get(key)]:
        raise ForeignCheckpoint(
            f"checkpoint: {url} was made with other data or settings: the fingerprint differs in "
            f"{', '.join(differing)}. Restore those to resume, or delete the checkpoint to start afresh"
        )
    make_private(url)
    return Stages(url, STAGE)


@contextmanager
def writing_checkpoint(url: archive.Path | None, inputs: Collection[Version]) -> Iterator[None]:
    """Hold a fit's checkpoint, if it has one, and watch its inputs.

    Its rows go when the fit ends, unless a caller holds it and does that once the model is stored.
    A checkpoint begun in this block is removed if an input proves bad: the mended fit would be refused.
    """
    is_last_use = url is not None and not is_held(url)
    with guarding(url, inputs=[version.url for version in inputs]):
        begun_here = url is not None and not archive.holds(url, KIND)
        try:
            with watching(inputs):
                yield
        except InputError:
            if url is not None and begun_here and archive.holds(url, KIND):
                archive.remove(url)
            raise
        if url is not None and is_last_use and archive.holds(url, KIND):
            drop_rows(absolute_url(url))


def drop_rows(url: str) -> None:
    """Keep of a finished fit's checkpoint only the solver's state, from which a fit can go further."""
    stages = {name.partition("/")[0] for name in listing(url)} - {SOLVER_STAGE}
    for name in stages:
        if (archive.header(f"{url}/{name}") or {}).get("sft_dask_kind") == STAGE:
            archive.remove(f"{url}/{name}")
