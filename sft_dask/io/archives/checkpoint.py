"""The saved progress of one fit: its finished stages, under the fingerprints of its data and settings."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from sft_dask.errors import InputError
from sft_dask.io.archives import archive
from sft_dask.io.archives.stages import Stages
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url
from sft_dask.io.stores.versions import Version, watching

KIND, STAGE = "checkpoint", "checkpoint stage"


class ForeignCheckpoint(InputError):
    """A checkpoint belongs to other data or settings."""


def open_checkpoint(url: archive.Path, identity: Mapping[str, Any], defaults: Mapping[str, Any]) -> Stages:
    """`identity` maps each input and setting to its fingerprint. A place with another is refused.

    A setting that is newer than the checkpoint counts as having had its value in `defaults`.
    """
    url = absolute_url(url)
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
    return Stages(url, STAGE)


@contextmanager
def writing_checkpoint(url: archive.Path | None, inputs: Collection[Version]) -> Iterator[None]:
    """Hold a fit's checkpoint, if it has one, and watch its inputs.

    A checkpoint begun in this block is removed if an input proves bad: the mended fit would be refused.
    """
    with guarding(url, inputs=[version.url for version in inputs]):
        begun_here = url is not None and not archive.holds(url, KIND)
        try:
            with watching(inputs):
                yield
        except InputError:
            if url is not None and begun_here and archive.holds(url, KIND):
                archive.remove(url)
            raise
