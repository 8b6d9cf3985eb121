"""The program that drives a detached job. A worker starts it."""

import sys
import warnings

from sft_dask.cli.console import tell
from sft_dask.cli.fitting import fit
from sft_dask.cli.guarding import OUTPUTS
from sft_dask.cli.main import report_error, show_warning
from sft_dask.cli.sweeping import sweep
from sft_dask.execution.clusters.detached import PROGRESS, read_order
from sft_dask.io.archives import archive
from sft_dask.io.stores.guard import guarding
from sft_dask.markup import printable
from sft_dask.models.persistence import MODEL
from sft_dask.progress import Progress, reporting_to

COMMANDS = {"fit": fit, "sweep": sweep}
HANDOVER_SECONDS = 120
"""The command that submitted the job, or a lost driver's lease, may hold the output for a little longer."""


class _Relay(Progress):
    def update(self, stage: str, done: float, total: float, detail: str = "") -> None:
        line = f"{stage} {done / max(total, 1):.0%}" + (f", {detail}" if detail else "")
        print(PROGRESS + printable(line).replace("\n", " "), file=sys.stderr, flush=True)


def drive() -> int:
    order = read_order()
    settings, warnings.showwarning = order["settings"], show_warning
    try:
        if order["attempt"] > 1:
            tell("Restarted", f"attempt {order['attempt']}, since the last driver's worker was lost")
            # That driver may have died between storing the model and saying so.
            if archive.holds(settings["out"], MODEL):
                settings["overwrite"] = True
        outputs, writer = map(settings.get, OUTPUTS), f"job {settings['job']}"
        with reporting_to(_Relay()), guarding(*outputs, writer=writer, patience=HANDOVER_SECONDS):
            COMMANDS[order["command"]](settings)
    except Exception as error:
        if settings.get("debug"):
            raise
        return report_error(error)
    return 0


if __name__ == "__main__":
    sys.exit(drive())
