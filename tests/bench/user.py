"""A plain user, who exists only in the benchmark's mount namespace, and a process of theirs that times scripts."""

import json
import os
import pathlib
import shutil
import subprocess
import sys

from inputs import sh

ID = 4242
RUSTUP = pathlib.Path(os.environ.get("RUSTUP_HOME", pathlib.Path.home() / ".rustup"))
# It reads a script and a directory from each line, and answers with the time and any failure.
TIMER = """
import json, subprocess, sys, time
for script, directory in map(json.loads, sys.stdin):
    start = time.perf_counter()
    done = subprocess.run(["sh", "-ec", script], cwd=directory, stdin=subprocess.DEVNULL,
                          stdout=subprocess.DEVNULL, stderr=subprocess.PIPE)
    failure = done.stderr.decode()[-2000:] if done.returncode else None
    print(json.dumps([time.perf_counter() - start, failure]), flush=True)
"""


def admit(programs):
    """Gives the user a /dev/fuse, and a way to the toolchain and to `programs`, which may lie in root's home."""
    sh(f"mount -t tmpfs -o mode=755 bench /run && install -d -m 700 -o {ID} -g {ID} /run/user/{ID}")
    sh("mknod -m 666 /run/fuse c 10 229 && mount --bind /run/fuse /dev/fuse")
    sh(f"(cat /etc/passwd; echo bench:x:{ID}:{ID}::/:/bin/sh) >/run/passwd && mount --bind /run/passwd /etc/passwd")
    wanted = [path.resolve() for path in [RUSTUP, pathlib.Path(shutil.which("cargo")), *programs]]
    for private in sorted({above for path in wanted for above in path.parents if not above.stat().st_mode & 1}):
        sh(f"mkdir -p /run/was && mount --rbind '{private}' /run/was && mount -t tmpfs -o mode=755 bench '{private}'")
        for entry in pathlib.Path("/run/was").iterdir():
            if entry.is_dir():
                sh(f"mkdir '{private / entry.name}' && mount --rbind '{entry}' '{private / entry.name}'")
        sh("umount --lazy /run/was")


def command(home, *words):
    path = f"{pathlib.Path(shutil.which('cargo')).parent}:/usr/local/bin:/usr/bin:/bin"
    variables = [f"HOME={home}", f"PATH={path}", f"RUSTUP_HOME={RUSTUP}", "LANG=C.UTF-8"]
    return ["setpriv", f"--reuid={ID}", f"--regid={ID}", "--clear-groups", "env", "-i", *variables, *words]


class Timer:
    """`prefix` starts it under a guard."""

    def __init__(self, home, prefix=()):
        words = command(home, *prefix, "/usr/bin/python3", "-c", TIMER)
        with open(home / "stderr", "w") as self.errors:
            streams = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=self.errors)
            self.process = subprocess.Popen(words, cwd="/", text=True, **streams)
        self.time("true", "/")

    def time(self, script, directory):
        print(json.dumps([script, str(directory)]), file=self.process.stdin, flush=True)
        answer = self.process.stdout.readline() or sys.exit(pathlib.Path(self.errors.name).read_text())
        seconds, failure = json.loads(answer)
        return seconds if failure is None else sys.exit(f"`{script}` failed in {directory}: {failure}")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        try:
            self.process.communicate(timeout=300)
        finally:
            self.process.kill()
