"""Where work runs: a local cluster, TLS settings, and the `[cluster]` section short of a real queue."""

import os
import signal
import sys
import urllib.request
from contextlib import suppress
from types import SimpleNamespace

import dask
import numpy as np
import pytest
from distributed import Security
from problems import as_zarr
from processes import family, greets, listening, until

from sft_dask import InputError, StorageError, moments
from sft_dask.errors import ClusterError
from sft_dask.execution.clusters.fleet import RESTART_SECONDS, Demand, Limits
from sft_dask.execution.clusters.jobqueue import KINDS, Queue
from sft_dask.execution.clusters.starting import connect, planned_resources, running_on
from sft_dask.execution.context import workers_of
from sft_dask.io.stores.locations import absolute_url

SECTION = {"kind": "slurm", "cores": 4, "memory": "8GB", "processes": 2, "maximum_jobs": 3}
BUSY, HOLDING, IDLE = (
    SimpleNamespace(processing=tasks, has_what=values)
    for tasks, values in ([["task"], []], [[], ["block"]], [[], []])
)


PAGES = ["", "status", "info/main/logs.html", "json/identity.json", "metrics", "health"]


def page(address):
    """Return the page's text, or None if none is served."""
    with suppress(OSError):
        return urllib.request.build_opener(urllib.request.ProxyHandler({})).open(address).read().decode()


def test_a_local_cluster_is_on_loopback_admits_only_its_own_key_and_serves_no_page(tmp_path):
    before = listening(family(os.getpid()))
    with running_on({"workers": 1}) as client:
        opened = listening(family(os.getpid())) - before
        assert {host for host, _ in opened} == {"127.0.0.1"}
        info = client.scheduler_info()
        web = {node["services"]["dashboard"] for node in (info, *info["workers"].values())}
        others = {port for _, port in opened} - web
        for name, keys in (("own", client.security), ("foreign", Security.temporary())):
            (tmp_path / name).write_text(keys.tls_client_cert + keys.tls_client_key)
        assert len(others) == 3  # the scheduler, the nanny and the worker
        for port in others:
            assert greets(port, tmp_path / "own")
            assert not greets(port) and not greets(port, tmp_path / "foreign")
        assert not any(page(f"http://127.0.0.1:{port}/{name}") for port in web for name in PAGES)


def test_the_dashboard_is_at_a_secret_path_and_its_tasks_tell_the_stage(tmp_path, capsys):
    before = listening(family(os.getpid()))
    with running_on({"workers": 1, "dashboard": True}) as client:
        address = capsys.readouterr().err.removeprefix("Dashboard: ").strip()
        shown, root = page(address), address.rsplit("/", 2)[0]
        assert not any(page(f"{root}/{name}") for name in [*PAGES, "sitemap.json", "exceptions"])
        assert page(address.replace("status", "statics/css/base.css"))
        assert {host for host, _ in listening(family(os.getpid())) - before} == {"127.0.0.1"}
        moments(as_zarr(tmp_path / "rows.zarr", np.eye(3)))
        names = set(client.cluster.scheduler.task_prefixes)
        assert not any(client.run(lambda: "bokeh" in sys.modules).values())
    assert "Bokeh.embed" in shown and "needs bokeh" not in shown
    assert names == {"reading-data"}


@pytest.mark.parametrize("rival", [{"workers": 0}, {"scheduler": "tcp://127.0.0.1:1"}])
def test_a_dashboard_needs_a_cluster_that_the_command_starts(rival):
    with pytest.raises(InputError, match=f"cannot go with --{next(iter(rival))}"):
        planned_resources({"dashboard": True, **rival})


def test_a_local_worker_returns_however_long_its_restart_takes():
    with dask.config.set({"distributed.deploy.lost-worker-timeout": 0}), running_on({"workers": 1}) as client:
        [(first, pid)] = client.run(os.getpid).items()
        os.kill(pid, signal.SIGKILL)
        until(lambda: workers_of(client).keys() - {first} or not client.cluster.workers, "it restarted")
        assert client.cluster.workers, "the cluster gave its only worker up"
        assert client.submit(os.getpid).result() != pid


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({}, "needs a certificate"),
        ({"tls_cert": __file__}, "TLS needs --tls-ca-file"),
        ({"tls_ca_file": __file__, "tls_cert": "absent.pem"}, "--tls-cert: cannot read"),
        ({"tls_ca_file": __file__, "tls_cert": __file__}, "must be PEM files"),
    ],
)
def test_bad_tls_settings_are_refused_before_connecting(settings, message):
    with pytest.raises((InputError, StorageError), match=message):
        connect({"scheduler": "tls://127.0.0.1:1", **settings})


def test_credentials_in_an_s3_url_are_refused_without_being_repeated():
    with pytest.raises(InputError, match="must not hold credentials") as refusal:
        absolute_url("s3://KEYID:se/cret@bucket/rows.zarr")
    assert "cret" not in str(refusal.value)
    assert absolute_url("s3://bucket/views.npz:a@b") == "s3://bucket/views.npz:a@b"


@pytest.mark.parametrize("kind", KINDS)
def test_one_section_reaches_every_kind_of_queue(kind, tmp_path):
    more = {
        "htcondor": {"disk": "1GB"},
        "lsf": {"use_stdin": True},
        "oar": {"memory_per_core_property_name": "mem"},
    }.get(kind, {})
    queue = Queue(SECTION | more | {"kind": kind}, tmp_path)
    resources = queue.resources()
    assert (resources.n_workers, resources.threads, resources.worker_memory) == (6, 2, 4 * 10**9)
    assert "--dashboard-address 127.0.0.1:0" in queue.example.job_script()
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"kind": "slurn"}, "one of slurm, pbs"),
        ({"wall_time": "1:00:00"}, "Did you mean 'walltime'"),
        ({"memory": None}, "needs memory"),
        ({"memory": 8}, "memory must be a size"),
        ({"memory": "8"}, "memory must be a size"),
        ({"memory": "lots"}, "lots"),
        ({"cores": "4"}, "cores must be an integer"),
        ({"processes": 5}, "must not exceed cores"),
        ({"minimum_jobs": 4}, "maximum_jobs must be an integer of at least 4"),
        ({"jobs": 2}, "either jobs, or"),
        ({"idle_timeout": "soon"}, "idle_timeout must be a time"),
        ({"job_script_prologue": "module load python"}, "must be a list"),
        ({"security": "false"}, "must be true or false"),
    ],
)
def test_a_bad_section_is_named(change, message):
    with pytest.raises(InputError, match=message):
        planned_resources({"cluster": SECTION | change})


def test_a_section_cannot_go_with_another_place_to_run():
    with pytest.raises(InputError, match="cannot go with workers"):
        planned_resources({"cluster": SECTION, "workers": 2})


def test_a_host_that_cannot_submit_says_so(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    section = SECTION | {"scheduler_options": {"host": "127.0.0.1"}}
    with (
        pytest.raises(ClusterError, match="sbatch failed: it is not on the PATH"),
        running_on({"cluster": section}),
    ):
        pass
    assert [path.name for path in tmp_path.iterdir()] == ["sft-dask-logs"], "a private key was left behind"
    assert (tmp_path / "sft-dask-logs").stat().st_mode & 0o077 == 0


def working(minimum=1):
    demand = Demand(Limits(minimum, 3, idle_seconds=60), saturated=0)
    assert demand.decide(0, {"a": [BUSY], "b": [BUSY], "c": []}, False) == ([], 0)
    return demand


def test_every_job_is_asked_for_and_kept_until_work_begins():
    demand = Demand(Limits(1, 3, idle_seconds=60))
    assert demand.decide(0, {}, False) == ([], 3)
    assert demand.decide(9000, {"a": [IDLE], "b": [], "c": []}, False) == ([], 0)


def test_workers_that_hold_the_solvers_blocks_are_never_retired():
    demand = working()
    assert demand.decide(59, {"a": [HOLDING], "b": [IDLE], "c": []}, False) == ([], 0)
    assert demand.decide(9000, {"a": [HOLDING], "b": [IDLE, HOLDING], "c": []}, False) == (["c"], 0)


def test_idle_jobs_go_down_to_the_minimum_and_come_back_with_work():
    demand = working()
    assert demand.decide(61, {"a": [IDLE], "b": [IDLE], "c": []}, False) == (["c", "a"], 0)
    assert demand.decide(62, {"b": [IDLE]}, False) == ([], 0)
    assert demand.decide(63, {"b": [BUSY]}, False) == ([], 2)
    emptied = working(minimum=0)
    assert emptied.decide(61, {}, False) == ([], 0)
    assert emptied.decide(62, {}, True) == ([], 3)


def test_a_job_that_lost_its_workers_is_replaced_once_they_cannot_be_restarting():
    demand, jobs = working(), {"a": [BUSY], "b": [], "c": []}
    assert demand.decide(RESTART_SECONDS - 1, jobs, False) == ([], 0)
    assert demand.decide(RESTART_SECONDS + 1, jobs, False) == (["b"], 1)
