"""The ways to reach a directory that are compared. Each has a copy of the tree to itself."""

import contextlib
import json
import os
import pathlib
import socket
import subprocess
import sys
import time

from inputs import RELEASE, sh


class Native:
    name = "native"

    def __init__(self, real):
        self.real = self.at = real

    @contextlib.contextmanager
    def mounted(self):
        yield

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
        while not os.path.ismount(self.at):
            if self.server.poll() is not None:
                sys.exit(f"{self.name} did not start: {self.server.stdout.read().decode()}")
            time.sleep(0.001)

    def cpu_seconds(self):
        threads = pathlib.Path(f"/proc/{self.server.pid}/task").glob("*/schedstat")
        return sum(int(thread.read_text().split()[0]) for thread in threads) / 1e9

    def memory(self):
        """Resident bytes, the program's own pages included."""
        return int(pathlib.Path(f"/proc/{self.server.pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGESIZE")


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

    def command(self):
        options = f"lowerdir={self.real},upperdir={self.upper},workdir={self.work}"
        return ["fuse-overlayfs", "-f", "-o", options, self.at]


class Bare(Fuse):
    name = "bare"

    def command(self):
        return [RELEASE / "examples/passthrough", self.real, self.at]


class Guard(Fuse):
    """Default rules, with recording and the audit log on."""

    name = "guard"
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


class Earlier(Guard):
    """Another build of the guard, to tell whether a change made it faster."""

    name = "earlier"


KINDS = {kind.name: kind for kind in [Guard, Earlier, Bare, Bindfs, Overlay]}
