"""Three hosts, each a network namespace, run the commands and configuration of the Kubernetes pods."""

import json
import shutil
import urllib.error
import urllib.request
from pathlib import Path

import numpy as np
import psutil
import pytest
import yaml
from problems import fit_map, flags, stored, synthetic
from processes import PATIENCE, SFT_DASK, answers, greets, is_gone, shell, until

from sft_dask import SparseFeatureTransformer, load
from sft_dask.cli.launching import DRIVER
from sft_dask.cli.main import run
from sft_dask.execution.clusters.detached import status_of
from sft_dask.execution.clusters.starting import connect
from sft_dask.execution.context import in_process, workers_of
from sft_dask.io.archives import archive

pytestmark = pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
HOSTS = {"head": "10.77.0.10", "left": "10.77.0.11", "right": "10.77.0.12"}
ADDRESS = f"tls://{HOSTS['head']}:8786"
TASK = {name: rows for name, rows in synthetic().items() if name != "labels"}
SOLVER = {"gamma": 0.1, "scaling": "standard", "tol": 1e-30, "max_iter": 55, "column_blocks": 2}


@pytest.fixture(scope="module")
def identity(certificates):
    names = {"tls_ca_file": "ca.pem", "tls_cert": "alice.pem", "tls_key": "alice.key"}
    return {"scheduler": ADDRESS} | {key: str(certificates / name) for key, name in names.items()}


@pytest.fixture(scope="module")
def remote(services, certificates, deploy, identity):
    Path("/run/secrets/tls").mkdir(parents=True)
    for name in ("ca.pem", "cluster.pem", "cluster.key"):
        shutil.copy(certificates / name, "/run/secrets/tls")
    pods = yaml.safe_load((deploy / "kubernetes" / "cluster.yaml").read_text())["spec"]
    environment = {"DASK_CONFIG": str(deploy / "dask-tls.yaml"), "DASK_SCHEDULER_ADDRESS": ADDRESS}
    for host, address in HOSTS.items():
        shell("ip", "netns", "add", host)
        shell(*f"ip link add {host} type veth peer name eth0 netns {host}".split())
        shell(*f"ip link set {host} master hosts up".split())
        for step in (f"address add {address}/24 dev eth0", "link set eth0 up", "link set lo up"):
            shell("ip", "-n", host, *step.split())
        [container] = pods["scheduler" if host == "head" else "worker"]["spec"]["containers"]
        words = [word.replace("$(DASK_WORKER_NAME)", host) for word in container["args"]]
        services.start(host, "ip", "netns", "exec", host, *words, env=environment)
    services.until("head", lambda: answers(8786, HOSTS["head"]), "it listened")
    with connect(identity) as client:
        client.wait_for_workers(2, PATIENCE)
        yield client


def test_only_the_authoritys_certificates_are_accepted(
    remote, certificates, deploy, identity, tmp_path, capsys, monkeypatch
):
    shell(deploy / "make-certificates.sh", tmp_path, "stranger")
    head = {"host": HOSTS["head"], "port": 8786}
    assert greets(cert=identity["tls_cert"], key=identity["tls_key"], **head)
    assert not greets(**head)
    assert not greets(cert=tmp_path / "stranger.pem", key=tmp_path / "stranger.key", **head)

    stranger = identity | {"tls_cert": f"{tmp_path}/stranger.pem", "tls_key": f"{tmp_path}/stranger.key"}
    assert run(["status", *flags(identity)]) == 0
    monkeypatch.setattr("sft_dask.execution.clusters.starting.CONNECT_SECONDS", 1)
    for settings, message in [
        (stranger, "One authority must have signed"),
        ({"scheduler": ADDRESS}, "needs a certificate"),
        ({"scheduler": ADDRESS.replace("tls", "tcp")}, "whether its address starts with tcp:// or tls://"),
    ]:
        assert run(["status", *flags(settings)]) == 2
        assert message in capsys.readouterr().err


def test_the_only_plain_port_on_the_network_says_nothing_but_ok(remote, services):
    for host in HOSTS:
        lines = shell("ip", "netns", "exec", host, "ss", "-Hltn").splitlines()
        ports = {int(line.split()[3].rpartition(":")[2]) for line in lines if "127.0.0.1:" not in line}
        if host == "head":
            assert ports == {8786, 8787}
        else:
            [worker] = [each for each in workers_of(remote).items() if each[1]["name"] == host]
            assert ports == {int(address.rpartition(":")[2]) for address in (worker[0], worker[1]["nanny"])}
    site = f"http://{HOSTS['head']}:8787"
    assert urllib.request.urlopen(f"{site}/health").read() == b"ok"
    for page in ("info/main/logs.html", "json/identity.json", "metrics"):
        with pytest.raises(urllib.error.HTTPError, match="404"):
            urllib.request.urlopen(f"{site}/{page}")


def detached_driver():
    [driver] = [
        process for process in psutil.process_iter(["cmdline"]) if DRIVER in (process.info["cmdline"] or [])
    ]
    return driver


def test_fits_survive_a_host_being_cut_off(remote, identity, programs, tmp_path, capsys):
    """One fit is driven from here. The other is detached, and the host that is cut off is its driver's."""
    words = [
        "fit",
        *flags(stored(TASK, tmp_path) | identity | {name: str(value) for name, value in SOLVER.items()}),
    ]
    attached = programs.start("attached", *SFT_DASK, *words, "--out", "attached.zarr")
    assert run([*words, "--out", "detached.zarr", "--detach"]) == 0
    job, paused = capsys.readouterr().out.strip(), {}

    def both_are_solving():
        """Each driver is paused once it has saved a state, so that neither ends before the cut."""
        for name in {"attached", "detached"} - paused.keys():
            if archive.holds(f"{name}.zarr.checkpoint/solving", "checkpoint stage"):
                paused[name] = psutil.Process(attached.pid) if name == "attached" else detached_driver()
                paused[name].suspend()
        return len(paused) == 2

    programs.until("attached", both_are_solving, "both solvers saved a state")
    host = workers_of(remote)[status_of(remote, job).worker]["name"]
    shell("ip", "link", "set", host, "nomaster")  # its packets vanish, and no connection is closed
    for driver in paused.values():
        driver.resume()
    until(lambda: status_of(remote, job).attempts == 2, "another host took the job")
    assert is_gone(paused["detached"]), "two drivers could have written one output"

    assert run(["status", job, "--wait", "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["state"], found["attempts"]) == ("done", 2)
    assert "Traceback" not in programs.finish("attached")
    assert [worker["name"] for worker in workers_of(remote).values()] == [*{"left", "right"} - {host}]
    with in_process():
        expected = fit_map(SparseFeatureTransformer(**SOLVER), TASK).mapping_
    for name in ("attached.zarr", "detached.zarr"):
        np.testing.assert_allclose(load(name).mapping_, expected, atol=1e-6)
