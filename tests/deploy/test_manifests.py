"""The manifests on a real kube-apiserver with the operator's CRDs, and the Compose file. No pod runs."""

import json
import os
import secrets
import subprocess
from pathlib import Path

import pytest
import typer
import yaml
from distributed.cli import dask_scheduler, dask_worker
from processes import answers, shell

from sft_dask.cli.main import app

CRDS = "operator/dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
STRICT = ["--validate=strict", "--warnings-as-errors", "-f"]


@pytest.fixture(scope="module")
def kubectl(services, deploy):
    folder, token = services.folder, secrets.token_hex()
    (folder / "tokens.csv").write_text(f"{token},admin,1,system:masters\n")
    shell("openssl", "genrsa", "-out", folder / "accounts.key", 2048)
    etcd = "http://127.0.0.1:2379"
    services.start(
        "etcd", "etcd", "--unsafe-no-fsync", f"--listen-client-urls={etcd}", f"--advertise-client-urls={etcd}"
    )
    services.start(
        "apiserver",
        *["kube-apiserver", "--bind-address=127.0.0.1", "--advertise-address=10.77.0.1"],
        f"--etcd-servers={etcd}",
        *["--cert-dir=certs", "--token-auth-file=tokens.csv", "--service-cluster-ip-range=10.77.1.0/24"],
        *["--service-account-key-file=accounts.key", "--service-account-signing-key-file=accounts.key"],
        *["--service-account-issuer=test", "--disable-admission-plugins=ServiceAccount"],
    )
    command = [
        "kubectl",
        "--server=https://127.0.0.1:6443",
        f"--token={token}",
        f"--cache-dir={folder}/cache",
    ]
    command += [f"--certificate-authority={folder}/certs/apiserver.crt", f"--kubeconfig={os.devnull}"]

    def gets(what):
        return not subprocess.run([*command, "get", what], capture_output=True).returncode

    services.until("apiserver", lambda: answers(6443) and gets("--raw=/readyz"), "it was ready")
    shell(*command, "create", "-f", Path(os.environ["SFT_DASK_TOOLS"]) / CRDS)
    # `kubectl wait` fails on a definition that has no conditions yet.
    services.until("apiserver", lambda: gets("daskclusters,daskjobs"), "it served the operator's kinds")
    shell(*command, "apply", *STRICT, deploy / "kubernetes" / "base.yaml")
    return command


def parts(deploy, name):
    """Return the pods' specs and the service's spec, as the operator takes them from a manifest."""
    spec = yaml.safe_load((deploy / "kubernetes" / name).read_text())["spec"]
    cluster = spec["cluster"]["spec"] if "cluster" in spec else spec
    pods = [cluster["scheduler"], cluster["worker"], *([spec["job"]] if "job" in spec else [])]
    return [pod["spec"] for pod in pods], cluster["scheduler"]["service"]


def parsed(words):
    """Parse a container's command as its program would."""
    commands = {"scheduler": dask_scheduler.main, "worker": dask_worker.main}
    if words[0] == "sft-dask":
        commands = typer.main.get_command(app).commands
    return commands[words[1]].make_context(words[1], words[2:]).params


@pytest.mark.parametrize("name", ["cluster.yaml", "job.yaml"])
def test_a_manifest_and_the_pods_made_from_it_are_accepted(kubectl, deploy, name):
    assert "created" in shell(*kubectl, "apply", *STRICT, deploy / "kubernetes" / name)
    # The CRDs check types alone. As pods, the specs also meet the full rules and the restricted policy.
    pods, service = parts(deploy, name)
    for kind, spec in [*(("Pod", pod) for pod in pods), ("Service", service)]:
        made = {
            "apiVersion": "v1",
            "kind": kind,
            "metadata": {"name": "part", "namespace": "sft-dask"},
            "spec": spec,
        }
        shell(*kubectl, "create", "--dry-run=server", *STRICT, "-", input=json.dumps(made))
    assert service["type"] == "ClusterIP"
    for [container] in (pod["containers"] for pod in pods):
        assert container["image"] and container["resources"]["limits"]["memory"] and parsed(container["args"])
        variables = {item["name"]: item["value"] for item in container["env"]}
        assert (
            variables["DASK_SCHEDULER_ADDRESS"]
            == f"tls://{service['selector']['dask.org/cluster-name']}-scheduler:8786"
        )
        assert (
            f"COPY deploy/dask-tls.yaml {variables['DASK_CONFIG']}\n" in (deploy / "Dockerfile").read_text()
        )


def test_the_server_refuses_a_misspelt_manifest(kubectl, deploy):
    text = (deploy / "kubernetes" / "cluster.yaml").read_text().replace("volumeMounts", "volumeMount")
    with pytest.raises(AssertionError, match=r"unknown field.*volumeMount"):
        shell(*kubectl, "create", "--dry-run=server", *STRICT, "-", input=text)


def test_the_compose_file_is_valid_and_private(deploy):
    command = [
        "docker-compose",
        "-f",
        deploy / "compose.yaml",
        "--env-file",
        os.devnull,
        "--profile",
        "cli",
        "config",
        "--format",
        "json",
    ]
    with pytest.raises(AssertionError, match="for the store"):
        shell(*command)
    project = json.loads(
        shell(*command, env=os.environ | {"S3_ACCESS_KEY": "dummy", "S3_SECRET_KEY": "dummy"})
    )
    assert all(network["internal"] for network in project["networks"].values())
    assert not any(service.keys() & {"ports", "network_mode"} for service in project["services"].values())
    for name in ("scheduler", "worker"):
        assert parsed(project["services"][name]["command"])["dashboard_address"] == "127.0.0.1:0"
        assert project["services"][name]["environment"]["DASK_CONFIG"].endswith("dask-tls.yaml")


def test_the_image_copies_files_that_exist_and_does_not_run_as_root(deploy):
    lines = [line.split() for line in (deploy / "Dockerfile").read_text().splitlines()]
    copied = {
        name for line in lines if line[:1] == ["COPY"] and "--from" not in line[1] for name in line[1:-1]
    }
    allowed = (deploy / "Dockerfile.dockerignore").read_text().split()
    assert copied and all((deploy.parent / name).exists() and f"!{name}" in allowed for name in copied)
    assert [line for line in lines if line[:1] == ["USER"]] == [["USER", "1000"]]
