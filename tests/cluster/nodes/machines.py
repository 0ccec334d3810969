"""Machines made of Linux namespaces, on a private network that has no route out."""

import ctypes
import os
import shlex
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

_UNSHARE = ("unshare", "--net", "--mount", "--uts", "--pid", "--fork", "--kill-child", "--mount-proc")
_BRIDGE = "ip link add switch type bridge"
_CLONE_NEWNET = 0x40000000
_LIBC = ctypes.CDLL(None, use_errno=True)

ADDRESSES = {
    name: f"192.168.77.{number}"
    for number, name in enumerate(("desk", "storage", "head", "worker-1", "worker-2"), 1)
}


def why_no_machines():
    """None where they can be made."""
    script = f"{_BRIDGE} && ip link add one type veth peer name two && mount -t tmpfs tmpfs /dev/shm"
    try:
        tried = subprocess.run([*_UNSHARE, "sh", "-c", script], capture_output=True, text=True)
    except OSError as error:
        return f"needs Linux and util-linux: {error}"
    if tried.returncode:
        return f"cannot make namespaces and a bridge (try tests/tools/loopback): {tried.stderr.strip()}"
    return None


class Machine:
    """Its first process is a shell that reads from this one.

    When that shell ends, the kernel ends all else on the machine, so nothing outlives even a killed test.
    """

    def __init__(self, name, log, environment):
        self.name, self.address, self._log = name, ADDRESSES[name], log
        self._shell = subprocess.Popen(
            [*_UNSHARE, "bash"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env=environment,
            text=True,
            start_new_session=True,
        )
        self.run("hostname", name)
        self.run("ip", "link", "set", "lo", "up")
        [self._first] = psutil.Process(self._shell.pid).children()
        self.pid = self._first.pid

    def run(self, *command):
        quoted = shlex.join(map(str, command))
        line = f"{quoted} </dev/null >>{shlex.quote(str(self._log))} 2>&1; echo $?"
        print(line, file=self._shell.stdin, flush=True)
        assert self._shell.stdout.readline() == "0\n", f"{self.name}: {quoted}\n{self._log.read_text()}"

    def path(self, path):
        """Where this process finds a file of that machine."""
        return Path(f"/proc/{self.pid}/root{path}")

    def processes(self):
        with suppress(psutil.NoSuchProcess):
            return self._first.children(recursive=True)
        return []

    def refusals(self):
        """How many TCP resets it has sent, as it does to a caller of a port where nothing listens."""
        lines = Path(f"/proc/{self.pid}/net/snmp").read_text().splitlines()
        names, counts = (line.split() for line in lines if line.startswith("Tcp:"))
        return int(counts[names.index("OutRsts")])

    @contextmanager
    def network(self):
        """The sockets and children that this thread makes meanwhile are on the machine's network."""
        with (
            Path("/proc/thread-self/ns/net").open() as home,
            Path(f"/proc/{self.pid}/ns/net").open() as there,
        ):
            _enter(there)
            try:
                yield
            finally:
                _enter(home)

    def kill(self):
        with suppress(psutil.NoSuchProcess):
            self._first.kill()
        self._shell.wait()
        self._shell.stdin.close()
        self._shell.stdout.close()


class Desk(Machine):
    """The user's machine, which also holds the bridge."""

    def __init__(self, log, environment):
        super().__init__("desk", log, environment)
        self.run(*_BRIDGE.split())
        _configure(self, "switch")

    def plug(self, machine):
        pair = ("link", "add", machine.name, "type", "veth", "peer", "name", "eth0", "netns", machine.pid)
        self._ip(*pair)
        self._ip("link", "set", machine.name, "master", "switch", "up")
        _configure(machine, "eth0")

    def unplug(self, machine):
        self._ip("link", "delete", machine.name)

    def _ip(self, *arguments):
        with self.network():  # not `run`, since the desk's shell cannot see other machines' processes
            subprocess.run(["ip", *map(str, arguments)], check=True)


def _configure(machine, device):
    # A machine that is started again has the hardware address that its neighbours remember.
    hardware = f"02:00:00:00:00:{machine.address.rpartition('.')[2]:0>2}"
    machine.run("ip", "link", "set", device, "address", hardware, "up")
    machine.run("ip", "address", "add", f"{machine.address}/24", "dev", device)


def _enter(namespace):
    if _LIBC.setns(namespace.fileno(), _CLONE_NEWNET):  # os.setns needs Python 3.12
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
