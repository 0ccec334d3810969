"""Three Ray nodes that share no disk, an S3 server, and a desk from which jobs are submitted."""

import json
import os
import re
import secrets
import shutil
import sys
import tempfile
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import NamedTuple

import psutil

from tests.cluster.jobs import CHECKOUT
from tests.cluster.nodes.machines import ADDRESSES, Desk, Machine, why_no_machines
from tests.s3 import NEEDS_WEED, S3, WEED

WORKERS = ("worker-1", "worker-2")
DASHBOARD = f"http://{ADDRESSES['head']}:8265"
# Only a hang takes this long, even on a busy machine.
PATIENCE_SECONDS = 480

_PACKAGES = ("actors", "benchmarks", "cluster", "rewards", "rl", "sampling")
_RAYS_OWN = ("DashboardAgent", "JobSupervisor", "RuntimeEnvAgent")
_INHERITED = ("LANG", "LD_LIBRARY_PATH")
_QUIET = {
    "HF_HUB_OFFLINE": "1",
    "RAY_USAGE_STATS_ENABLED": "0",
    "VLLM_NO_USAGE_STATS": "1",
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "RAY_enable_metrics_collection": "0",
    # Ray gives a node up after five unanswered checks, which are usually three seconds apart.
    "RAY_health_check_period_ms": "1000",
}


class Actor(NamedTuple):
    kind: str
    node: str
    process: psutil.Process


def why_no_cluster():
    return why_no_machines() or (None if WEED else NEEDS_WEED)


def wait_for(condition, what, pause=0.2):
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (found := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(pause)
    return found


@contextmanager
def running_cluster(logs):
    with ExitStack() as cleanup:
        yield Cluster(logs, cleanup)


class Cluster:
    """Only the head sees `inputs`. Each node has its own small disks at `scratch`, its TMPDIR, and `disk`.

    Only the nodes have S3's address and keys in their environment. `logs` gets each node's Ray folder.
    """

    def __init__(self, logs, cleanup):
        root = Path(cleanup.enter_context(tempfile.TemporaryDirectory()))  # a short path, for Ray's sockets
        self.logs, self._root, self._boots, self.nodes = logs, root, count(), {}
        self.inputs, self.scratch, self.disk, self.clone = (
            root / name for name in ("inputs", "scratch", "disk", "clone")
        )
        for name in ("inputs", "scratch", "disk", "clone", "home", "ray", "s3"):
            (root / name).mkdir()
        (root / "hosts").write_text(
            "".join(f"{ip} {name}\n" for name, ip in {"localhost": "127.0.0.1", **ADDRESSES}.items())
        )
        for package in _PACKAGES:
            shutil.copytree(CHECKOUT / package, self.clone / package, ignore=shutil.ignore_patterns("*.pyc"))
        self.environment = {
            **{name: os.environ[name] for name in _INHERITED if name in os.environ},
            **_QUIET,
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            "HOME": str(root / "home"),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
        }

        self.desk = Desk(logs / "desk.log", self.environment)
        cleanup.callback(self.desk.kill)
        self.storage = Machine("storage", logs / "storage.log", self.environment)
        cleanup.callback(self.storage.kill)
        self.desk.plug(self.storage)
        there = ("nsenter", f"--target={self.storage.pid}", "--net", "--pid", "setpriv", "--pdeathsig=KILL")
        with self.storage.network():
            self.s3 = S3(root / "s3", self.storage.address, launcher=there)

        cleanup.callback(lambda: [node.kill() for node in self.nodes.values()])
        with ThreadPoolExecutor() as threads:
            storing = threads.submit(lambda: (self.start_s3(), cleanup.callback(self.s3.kill)))
            self.boot("head")
            list(threads.map(self.boot, WORKERS))
            storing.result()

    def start_s3(self):
        with self.desk.network():
            self.s3.start()

    def boot(self, name):
        """A node comes up with empty disks."""
        folder = self.logs / f"{name}.{next(self._boots)}"
        folder.mkdir()
        own = {"TMPDIR": str(self.scratch), "RAY_TMPDIR": str(self._root), "VLLM_HOST_IP": ADDRESSES[name]}
        node = Machine(name, folder / "shell.log", self.environment | self.s3.environment | own)
        self.nodes[name] = node
        self.desk.plug(node)
        node.run("mount", "--bind", self._root / "hosts", "/etc/hosts")
        node.run("mount", "--bind", folder, self._root / "ray")
        node.run("mount", "-t", "tmpfs", "tmpfs", "/dev/shm")
        hidden = [self.clone, self._root / "home", self._root / "s3", *[self.inputs] * (name != "head")]
        for private in (self.scratch, self.disk, *hidden):
            node.run("mount", "-t", "tmpfs", "-o", "size=128m", "tmpfs", private)
        if name == "head":
            self.head_folder, role = folder, ("--head", f"--dashboard-host={node.address}")
        else:
            role = (f"--address={ADDRESSES['head']}:6379",)
        sizes = ("--num-cpus=1", "--object-store-memory=300000000")
        node.run("ray", "start", *role, f"--node-ip-address={node.address}", *sizes)

    def pull_the_plug(self, name):
        """The cable goes first, so that no peer is told that its connections have closed."""
        self.desk.unplug(self.nodes[name])
        self.nodes[name].kill()

    def ask(self, path):
        """Of the dashboard."""
        token = {"Authorization": f"Bearer {self.environment['RAY_AUTH_TOKEN']}"}
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        request = urllib.request.Request(DASHBOARD + path, headers=token)
        with self.desk.network(), direct.open(request, timeout=PATIENCE_SECONDS) as reply:
            return json.load(reply)

    def listed(self, kind):
        """Ray's own record of its `nodes` or `actors`."""
        return self.ask(f"/api/v0/{kind}?limit=10000")["data"]["result"]["result"]

    def actors(self):
        """Our jobs' live actors, by the titles of the nodes' processes."""
        return [
            Actor(match[1], node, process)
            for node, process, title in self.titles()
            if (match := re.match(r"ray::([A-Z][a-z]\w+)", title)) and match[1] not in _RAYS_OWN
        ]

    def titles(self):
        for node in list(self.nodes.values()):
            for process in node.processes():
                with suppress(psutil.NoSuchProcess):
                    yield node.name, process, " ".join(process.cmdline())

    def fetch(self, out):
        """A new copy of a folder that is in S3 or on the head."""
        copy = Path(tempfile.mkdtemp(prefix="fetched-", dir=self.logs))
        if str(out).startswith(self.s3.url):
            with self.desk.network():
                self.s3.download(out, copy)
        elif (folder := self.nodes["head"].path(out)).exists():
            shutil.copytree(folder, copy, dirs_exist_ok=True)
        return copy
