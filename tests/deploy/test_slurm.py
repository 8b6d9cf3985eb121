"""The files of deploy/slurm on a real Slurm of one node."""

import csv
import re
import secrets
import signal
from pathlib import Path

import numpy as np
import psutil
import pytest
from distributed import Event
from problems import fit_map, stored, synthetic
from processes import SFT_DASK, answers, listening, shell, until

from sft_dask import SparseFeatureTransformer, load
from sft_dask.cli.main import run
from sft_dask.errors import ClusterError
from sft_dask.execution.clusters.starting import running_on
from sft_dask.execution.context import in_process, workers_of

TASK = synthetic()
SMALL = {"maximum_jobs": 2, "cores": 1, "processes": 1, "memory": "1GB"}
CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SchedulerParameters=batch_sched_delay=0
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=4 RealMemory=16000
PartitionName=main Nodes=localhost Default=YES State=UP
"""


@pytest.fixture(scope="module", autouse=True)
def slurm(services):
    folder = services.folder
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
    (folder / "munge.key").write_bytes(secrets.token_bytes(128))
    Path("/run/munge").mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SLURM_CONF", str(folder / "slurm.conf"))
        files = [f"--{name}-file={folder}/munge.{name}" for name in ("key", "seed")]
        services.start("munged", "munged", "--foreground", "--force", *files)
        services.until("munged", Path("/run/munge/munge.socket.2").exists, "it listened")
        services.start("slurmctld", "slurmctld", "-D")
        services.until("slurmctld", lambda: answers(6817), "it listened")
        services.start("slurmd", "slurmd", "-D")
        services.until("slurmd", lambda: shell("sinfo", "-h", "-o", "%t") == "idle", "the node was ready")
        yield


@pytest.fixture
def config(deploy, programs, tmp_path):
    """The example's own file, with jobs that this node can hold."""
    stored(TASK, tmp_path)
    text = (deploy / "slurm" / "run.toml").read_text().replace('# interface = "ib0"', "interface = 'lo'")
    for key, value in SMALL.items():
        text = re.sub(rf"(?m)^{key} = .*", f"{key} = {value!r}", text)
    (tmp_path / "run.toml").write_text(text)
    yield tmp_path / "run.toml"
    shell("scancel", "--me")
    until(lambda: not queue(), "the queue was clean")


def queue(states="all"):
    words = [] if states == "all" else ["--states", states]
    return shell("squeue", "--noheader", "--format=%A", *words).split()


def workers():
    found = psutil.process_iter(["cmdline"])
    mine = [process for process in found if "sft-dask-" in " ".join(process.info["cmdline"] or [])]
    return [
        each
        for process in mine
        if "--nanny" in process.info["cmdline"]
        for each in (process, *process.children())
    ]


def assert_released(folder):
    # A job that was not cancelled would still be pending or running, if only until it missed its scheduler.
    assert not queue("pending,running")
    until(lambda: not queue(), "Slurm had cleared the cancelled jobs")
    assert not list(folder.glob(".sft-dask-keys*"))


def test_a_sweep_driven_by_the_batch_script(config, deploy, tmp_path):
    script = deploy / "slurm" / "driver.sbatch"
    job = shell(
        "sbatch", "--parsable", script, "sweep", "--config", config, "--refine", "false", "--folds", 2
    )
    until(lambda: job not in queue(), "the driver ended")
    log = (tmp_path / f"sft-dask-{job}.log").read_text()
    assert "JobState=COMPLETED" in shell("scontrol", "show", "job", job), log
    assert_released(tmp_path)
    with (tmp_path / "sweep" / "results.csv").open() as file:
        trials = list(csv.DictReader(file))
    assert len(trials) == 6 and all(float(trial["score"]) > 0 for trial in trials)
    assert load(tmp_path / "sweep" / "best.zarr").score(TASK["target"], TASK["truth"]) > 0.8
    logs = [path.read_text() for path in (tmp_path / "sft-dask-logs").glob("*.err")]
    assert len(logs) == 2 and any("Registered to:" in text and "tls://" in text for text in logs)


def test_an_interrupt_cancels_running_and_pending_jobs(config, programs, tmp_path):
    config.write_text(config.read_text().replace("cores = 1", "cores = 4").replace("maximum_jobs", "jobs"))
    driver = programs.start("driver", *SFT_DASK, "fit", "--config", config)
    programs.until("driver", lambda: queue("running") and queue("pending"), "one job ran and one waited")
    driver.send_signal(signal.SIGINT)
    assert "Traceback" not in programs.finish("driver", status=130)
    assert_released(tmp_path)


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
def test_workers_stay_for_the_solver_leave_when_idle_and_return_for_work(config, tmp_path, monkeypatch):
    monkeypatch.setattr("sft_dask.execution.clusters.fleet.QUEUE_SECONDS", 0.5)
    (folder := tmp_path / "Ann's study").mkdir()
    monkeypatch.chdir(folder)
    section = SMALL | {"kind": "slurm", "interface": "lo", "idle_timeout": "1s"}
    transformer = SparseFeatureTransformer(
        gamma=0.1, scaling="standard", tol=1e-30, max_iter=30, column_blocks=2
    )
    with running_on({"cluster": section}) as client:
        until(lambda: len(workers_of(client)) == 1 == len(queue()), "the idle job was released")
        [first] = queue()
        go = Event()
        busy = [client.submit(go.wait, pure=False) for _ in range(2)]
        # A worker without a task may be released again at any moment.
        until(lambda: sum(map(bool, client.processing().values())) == 2, "a job came and took some work")
        held = [client.scatter([0], workers=[address], hash=False) for address in workers_of(client)]
        go.set()
        client.gather(busy)
        assert {host for host, _ in listening([psutil.Process(), *workers()])} == {"127.0.0.1"}
        assert all(address.startswith("tls://") for address in workers_of(client))

        before = set(queue("running"))
        mapping = fit_map(transformer, TASK).mapping_
        assert set(queue("running")) == before and first in before
        del held
    assert_released(folder)
    with in_process():
        np.testing.assert_allclose(mapping, fit_map(transformer, TASK).mapping_, atol=1e-6)


def test_an_ended_job_is_replaced_for_as_long_as_the_queue_allows(config, tmp_path, monkeypatch):
    monkeypatch.setattr("sft_dask.execution.clusters.fleet.QUEUE_SECONDS", 0.5)
    section = SMALL | {"kind": "slurm", "interface": "lo", "maximum_jobs": 1, "nanny": False}
    with pytest.raises(ClusterError, match="invalid partition"), running_on({"cluster": section}) as client:
        [first] = workers_of(client)
        shell("scancel", "--me")
        until(lambda: workers_of(client).keys() - {first}, "another job's worker came")
        monkeypatch.setenv("SBATCH_PARTITION", "absent")
        shell("scancel", "--me")
        client.submit(Event().wait).result()
    assert_released(tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("queue = 'absent'", "sbatch failed: sbatch: error: invalid partition"),
        ("job_script_prologue = ['exit 1']", "ended before its workers connected. See"),
    ],
)
def test_jobs_that_cannot_start_end_the_run(config, tmp_path, capsys, monkeypatch, line, message):
    monkeypatch.setattr("sft_dask.execution.clusters.fleet.QUEUE_SECONDS", 0.5)
    config.write_text(f"{config.read_text()}\n{line}\n")
    assert run(["sweep", "--config", str(config)]) == 1
    assert message in capsys.readouterr().err
    assert_released(tmp_path)
