"""The ways to reach a directory that are compared. Each has a copy of the tree to itself."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import time

import user
from inputs import RELEASE, sh


def cpu_seconds(pid):
    """Of all its threads. The clock's number is the one that `clock_getcpuclockid` would give."""
    return time.clock_gettime(~pid << 3 | 2)


def memory(pid):
    """Resident bytes, the program's own pages included."""
    return int(pathlib.Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


class Native:
    name = "native"

    def __init__(self, real):
        self.real = self.at = real
        self.home = real.with_name(f"{real.name}-home")

    @contextlib.contextmanager
    def mounted(self):
        yield

    @contextlib.contextmanager
    def entered(self, flags):
        """Gives a timer of the plain user's. `flags` are for a guard."""
        with self.mounted(), user.Timer(self.home) as timer:
            yield timer

    def checkpoint(self):
        pass

    def requests(self):
        return None

    def cpu_seconds(self):
        return None


class Fuse(Native):
    """A server in the foreground, over the directory's own path unless a subclass says otherwise."""

    @contextlib.contextmanager
    def mounted(self):
        self.server = subprocess.Popen(self.command(), cwd="/", stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        try:
            self.wait_until_serving()
            yield
        finally:
            subprocess.run(["umount", "--lazy", self.at], capture_output=True)
            try:
                self.server.communicate(timeout=60)
            finally:
                self.server.kill()

    def wait_until_serving(self):
        while f" {self.at} " not in pathlib.Path("/proc/self/mounts").read_text():
            if self.server.poll() is not None:
                sys.exit(f"{self.name} did not start: {self.server.stdout.read().decode()}")
            time.sleep(0.001)

    def cpu_seconds(self):
        return cpu_seconds(self.server.pid)

    def memory(self):
        return memory(self.server.pid)


class Bindfs(Fuse):
    name = "bindfs"

    def command(self):
        return ["bindfs", "-f", self.real, self.at]


class Overlay(Fuse):
    """The tree is its lower layer, as when it is used to sandbox an agent."""

    name = "fuse-overlayfs"

    def __init__(self, real):
        super().__init__(real)
        self.at, self.upper, self.work = (real.with_name(f"{real.name}-{part}") for part in ["mount", "upper", "work"])
        for directory in [self.at, self.upper, self.work]:
            directory.mkdir()
            os.chown(directory, user.ID, user.ID)

    def command(self):
        options = f"allow_other,lowerdir={self.real},upperdir={self.upper},workdir={self.work}"
        return ["fuse-overlayfs", "-f", "-o", options, self.at]


class Bare(Fuse):
    name = "bare"

    def command(self):
        return [RELEASE / "examples/passthrough", self.real, self.at]


class Guard(Fuse):
    """`mount`, as root, for what is measured over the socket."""

    name = "mount"
    binary = RELEASE / "safe-workflow"

    def __init__(self, real, contract=True):
        super().__init__(real)
        self.contract = contract
        # Beside the workspace, so that it is on the same filesystem, and not among the user's own stores.
        (real.parent / "home").mkdir(exist_ok=True)
        self.environment = [f"HOME={real.parent / 'home'}", "XDG_STATE_HOME=", "XDG_CONFIG_HOME="]

    def command(self):
        return ["env", *self.environment, self.binary, "mount", "--foreground", "-C", self.at]

    def wait_until_serving(self):
        printed = b""
        while b"Guarding " not in printed:
            line = self.server.stdout.readline()
            printed += line or sys.exit(f"the guard did not start: {printed.decode()}")

    @contextlib.contextmanager
    def mounted(self):
        start = time.perf_counter()
        with super().mounted(), socket.socket(socket.AF_UNIX) as connection:
            self.start_up = time.perf_counter() - start
            connection.connect(sh(f"findmnt -no SOURCE -t fuse.safe-workflow -M '{self.at}'").strip())
            with connection.makefile("rw") as self.stream:
                if self.contract and not self.call(action="status")["contract"]:
                    scope = ["src/**", "unpacked/**", "large"]
                    self.call(action="start", title="Benchmark", goal="Be timed", allowedPaths=scope)
                yield

    def call(self, **request):
        print(json.dumps(request), file=self.stream, flush=True)
        answer = next(line for line in map(json.loads, self.stream) if "event" not in line)
        if "error" in answer:
            sys.exit(f"{request} failed: {answer}")
        return answer

    def operate(self, *arguments, prefix=()):
        command = ["env", *self.environment, *prefix, self.binary, "-C", self.at, *arguments]
        done = subprocess.run(command, cwd="/", capture_output=True)
        return sys.exit(done.stderr.decode()) if done.returncode else done.stdout

    def checkpoint(self):
        return self.call(action="checkpoint", label="bench")["checkpoint"]["id"]

    def requests(self):
        return self.call(op="hello")["fuseRequests"]


class Run(Native):
    """`run` with its defaults."""

    name = "guard"
    binary = Guard.binary

    @contextlib.contextmanager
    def entered(self, flags):
        with user.Timer(self.home, [self.binary, "-C", self.at, "run", *flags, "--"]) as timer:
            self.pid = int(sh(f"pgrep --oldest --parent {timer.process.pid}"))
            yield timer

    def operate(self, *arguments):
        done = subprocess.run(user.command(self.home, self.binary, "-C", self.at, *arguments), capture_output=True)
        return sys.exit(done.stderr.decode()) if done.returncode else done.stdout

    def checkpoint(self):
        self.operate("checkpoint")

    def requests(self):
        for path in pathlib.Path(f"/run/user/{user.ID}/safe-workflow").glob("*.sock"):
            with socket.socket(socket.AF_UNIX) as connection:
                connection.connect(str(path))
                connection.sendall(b'{"op": "hello"}\n')
                hello = json.loads(connection.makefile().readline())
            if hello["pid"] == self.pid:
                return hello["fuseRequests"]

    def cpu_seconds(self):
        return cpu_seconds(self.pid)

    def memory(self):
        return memory(self.pid)


class Earlier(Run):
    """Another build of the guard, to tell whether a change made it faster."""

    name = "earlier"


KINDS = {kind.name: kind for kind in [Run, Earlier, Bare, Bindfs, Overlay]}
