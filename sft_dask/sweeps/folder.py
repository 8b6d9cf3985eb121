"""The folder of a sweep: what it is a sweep of, and each finished pass and trial.

Entries are named by a digest of all that decides them, so one can never stand in for another.
"""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from sft_dask.errors import PathError, StorageError
from sft_dask.io.archives import archive
from sft_dask.io.archives.stages import Stages
from sft_dask.io.migrations.sweeps import migrated_manifest
from sft_dask.io.schema import FORMAT_VERSION
from sft_dask.io.stores.destinations import remove_tree, writing
from sft_dask.io.stores.locations import absolute_url, filesystem
from sft_dask.io.stores.permissions import make_private

KIND, ENTRY = "sweep", "sweep entry"
TRIALS = "trials"


def key_of(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:20]


def read_manifest(url: archive.Path) -> dict[str, Any]:
    return migrated_manifest(archive.load(url, KIND))


def first_format(url: archive.Path) -> int:
    """Return the format version in which a folder was begun, which decides the keys of its entries."""
    manifest = read_manifest(url) if archive.holds(url, KIND) else {}
    return manifest.get("first_format", FORMAT_VERSION)


class Folder:
    """Making one only looks. It refuses a place that holds anything but this sweep, or a part of it.

    `identity` has the fingerprints and rules by name, and `trials` describes each trial by its key.
    `listing` has what a report needs beside the trials' outcomes.
    """

    def __init__(
        self,
        url: archive.Path,
        identity: Mapping[str, Any],
        trials: Mapping[str, str],
        overwrite: bool,
        listing: Mapping[str, Any] | None = None,
    ) -> None:
        self.url = archive.check_free(absolute_url(url), KIND, overwrite=True)
        self.entries = Stages(self.url, ENTRY)
        self.manifest: dict[str, Any] = {"identity": dict(identity), "trials": dict(trials)}
        self.manifest |= {"listing": listing, "first_format": first_format(self.url)}
        self.earlier = read_manifest(self.url) if archive.holds(self.url, KIND) else None
        self.conflict = self._conflict()
        if self.conflict and not overwrite:
            raise PathError(
                f"{self.url} holds another sweep, so it is left alone: {self.conflict}. "
                "Choose another folder, or pass --overwrite (in Python, overwrite=True) to replace it"
            )

    def begin(self) -> None:
        """Claim the place. Of a sweep that this one replaces, only the trials they share are kept."""
        if self.earlier and self.conflict:
            self.delete(self.earlier["outputs"])
            self.keep_only(TRIALS, self.manifest["trials"])
        self._save_manifest(self.earlier["outputs"] if self.earlier and not self.conflict else [])
        make_private(self.url)

    def abandon(self, groups: Iterable[str]) -> None:
        """Give the place up, as a sweep does that finished no trial."""
        self.delete([*groups, TRIALS, *self._outputs])
        if _entries(self.url, "") == ["zarr.json"]:
            archive.remove(self.url)

    def output(self, name: str) -> str:
        """Return the URL of a result, and note it as ours to delete when the sweep is replaced."""
        if name not in self._outputs:
            self._save_manifest([*self._outputs, name])
        return f"{self.url}/{name}"

    def keep_only(self, group: str, keys: Collection[str]) -> None:
        self.delete([f"{group}/{key}" for key in _entries(self.url, group) if key not in keys])

    def delete(self, names: Iterable[str]) -> None:
        fs, path = filesystem(self.url)
        with writing(self.url):
            for name in names:
                if {"", ".", ".."} & set(name.split("/")) or set(name) & set("*?[\\:"):
                    raise StorageError(f"the sweep at {self.url} is damaged: it lists the entry {name!r}")
                remove_tree(fs, f"{path}/{name}")

    def _save_manifest(self, outputs: list[str]) -> None:
        self._outputs = outputs
        archive.save(self.url, KIND, self.manifest | {"outputs": outputs}, overwrite=True)

    def _conflict(self) -> str | None:
        if self.earlier is None:
            return None
        ours, theirs = self.manifest["identity"], self.earlier["identity"]
        if differing := [name for name in theirs if name in ours and ours[name] != theirs[name]]:
            return f"it differs in {', '.join(differing)}"
        lacking = [text for key, text in self.earlier["trials"].items() if key not in self.manifest["trials"]]
        if lacking:
            return f"it has {len(lacking)} trial(s) that this one lacks, such as {lacking[0]}"
        return None


def finished_trials(url: str, manifest: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A trial that failed for want of memory or storage counts as not run."""
    keys = [key for key in _entries(url, TRIALS) if key in manifest["trials"]]
    with ThreadPoolExecutor(8) as pool:  # an object store takes a round trip for each
        found = list(pool.map(Stages(f"{url}/{TRIALS}", ENTRY).read, keys))
    return {
        key: outcome for key, outcome in zip(keys, found, strict=True) if outcome and not outcome["retry"]
    }


def _entries(url: str, group: str) -> list[str]:
    fs, path = filesystem(f"{url}/{group}")
    return [name.rstrip("/").rpartition("/")[2] for name in fs.ls(path, False)] if fs.isdir(path) else []
