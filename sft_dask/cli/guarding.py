"""Put a whole command under the guard, from before it opens anything until it ends."""

from contextlib import AbstractContextManager

from sft_dask.cli.flags import Flags
from sft_dask.cli.options import Settings
from sft_dask.io.archives.archive import holds
from sft_dask.io.stores.guard import guarding
from sft_dask.io.stores.locations import absolute_url, canonical_url

OUTPUTS = ("out", "checkpoint")


def guarded(name: str, flags: Flags, settings: Settings, arguments: Settings) -> AbstractContextManager[None]:
    """Hold the outputs that `settings` name, apart from the command's other paths."""
    # The --data of reproduce is a folder to look in, such as the current one.
    named = {name for name, flag in flags.items() if flag.is_path} - {*OUTPUTS, "data"} | {"config"}
    found = [*map(settings.get, sorted(named)), arguments.get("model"), arguments.get("data")]
    paths = [path for given in found for path in (given if isinstance(given, list) else [given]) if path]
    # Stored moments are read whole and replaced in one step, so new rows may be added in place.
    out = canonical_url(absolute_url(settings["out"]))
    read = [path for path in paths if canonical_url(absolute_url(path)) != out or not holds(path, "moments")]
    return guarding(*map(settings.get, OUTPUTS), inputs=read, writer=f"sft-dask {name}")
