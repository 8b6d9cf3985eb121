"""Real programs for tests: started with a log, waited for by condition, and always ended."""

import json
import os
import signal
import socket
import ssl
import subprocess
import sys
import time
from contextlib import suppress

import psutil

PATIENCE = 180
SFT_DASK = [sys.executable, "-m", "sft_dask"]
SCHEDULER = [sys.executable, "-m", "distributed.cli.dask_scheduler"]
WORKER = [sys.executable, "-m", "distributed.cli.dask_worker"]
NO_HTTP = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def hear_interrupts():
    """A shell starts its background jobs with Ctrl-C ignored, and their children inherit that."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def until(condition, what):
    """Return the condition's first true value."""
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.05)
    return value


def answers(port, host="127.0.0.1"):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((host, port)) == 0


def greets(port, cert=None, key=None, host="127.0.0.1"):
    """Say whether Dask begins its handshake, which it does only for a certificate that it accepts."""
    context = ssl.create_default_context()
    context.check_hostname, context.verify_mode = False, ssl.CERT_NONE  # only the server's judgement counts
    if cert:
        context.load_cert_chain(cert, key)
    with (
        suppress(ssl.SSLError, ConnectionError),
        context.wrap_socket(socket.create_connection((host, port), PATIENCE)) as stream,
    ):
        return bool(stream.recv(1))
    return False


def is_gone(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def family(pid):
    with suppress(psutil.NoSuchProcess):
        return [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    return []


def listening(processes):
    """Return the (address, port) of every socket on which these processes listen."""
    found = set()
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            found |= {
                tuple(c.laddr) for c in process.net_connections("tcp") if c.status == psutil.CONN_LISTEN
            }
    return found


def sft_dask(*words, status=0, prefix=(), **options):
    command = [*prefix, *SFT_DASK, *map(str, words)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE, **options)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done


class Programs:
    """A context that ends what it started, with their children, and prints their logs for pytest to show."""

    def __init__(self, folder):
        self.folder, self.started = folder, {}

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for name in reversed(self.started):
            self.kill(name)
        for name in self.started:
            print(f"--- {name}\n{self.log(name)[-3000:]}")

    def start(self, name, *command, env=None, cwd=None):
        assert name not in self.started or self.started[name].poll() is not None
        with (self.folder / f"{name}.log").open("ab") as log:
            self.started[name] = subprocess.Popen(
                list(map(str, command)),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env=os.environ | (env or {}),
                cwd=cwd or self.folder,
                preexec_fn=hear_interrupts,
            )
        return self.started[name]

    def log(self, name):
        return (self.folder / f"{name}.log").read_text(errors="replace")

    def until(self, name, condition, what):
        """Wait, but not for a program that has ended."""

        def holds():
            running = self.started[name].poll() is None
            value = condition()
            assert value or running, f"{name} ended before {what}:\n{self.log(name)[-3000:]}"
            return value

        return until(holds, what)

    def finish(self, name, status=0):
        assert self.started[name].wait(PATIENCE) == status, self.log(name)
        return self.log(name)

    def kill(self, name):
        if self.started[name].poll() is None:
            for process in family(self.started[name].pid):
                with suppress(psutil.NoSuchProcess):
                    process.kill()
            self.started[name].wait()

    def scheduler(self, env=None):
        """Start a scheduler on loopback, and return its address."""
        file = self.folder / "scheduler.json"
        where = ["--host", "127.0.0.1", "--port", 0, "--scheduler-file", file]
        self.start("scheduler", *SCHEDULER, *where, *NO_HTTP, env=env)
        self.until("scheduler", lambda: file.exists() and file.read_text().endswith("}"), "it listened")
        return json.loads(file.read_text())["address"]

    def worker(self, name, scheduler, env=None, prefix=()):
        options = ["--name", name, "--host", "127.0.0.1", "--nthreads", 1, "--no-nanny", *NO_HTTP]
        return self.start(
            name, *prefix, *WORKER, scheduler, *options, "--local-directory", self.folder, env=env
        )


def shell(*command, **options):
    done = subprocess.run(
        list(map(str, command)), capture_output=True, text=True, timeout=PATIENCE, **options
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.strip()


WRITER = """
import sys, time
from pathlib import Path
import numpy as np
from sft_dask.io.writers.outputs import write_blocks

def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.005)

def blocks(value):
    yield np.full((10, 1), value)
    print("held", flush=True)
    wait_for("finish")
    yield np.full((10, 1), value)
"""
HOLDER = WRITER + "write_blocks(sys.argv[1], blocks(0.0), 20, overwrite=True)"
"""A program that begins to write its argument, prints "held", and ends once the file "finish" exists."""
RACER = (
    WRITER
    + """
print("ready", flush=True)
wait_for("go")
write_blocks(sys.argv[1], blocks(float(sys.argv[2])), 20, overwrite=True)
"""
)


def race(programs, url):
    """Start two writers of 20 rows at one moment. Check that one is refused, and return the other's value."""
    racers = {name: programs.start(name, sys.executable, "-c", RACER, url, name) for name in ("1", "2")}
    for name in racers:
        programs.until(name, lambda name=name: "ready" in programs.log(name), "it was ready")
    (programs.folder / "go").touch()
    [loser] = until(lambda: [name for name in racers if racers[name].poll() is not None], "one was refused")
    [winner] = racers.keys() - {loser}
    assert f"is already writing {url}: process {racers[winner].pid} " in programs.finish(loser, status=1)
    (programs.folder / "finish").touch()
    programs.finish(winner)
    return float(winner)
