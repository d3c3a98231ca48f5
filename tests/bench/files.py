"""File work on each layer. The layers take turns at each workload, so that a drifting machine affects them alike."""

import contextlib
import dataclasses
import os
import statistics
import subprocess
import sys
import time

from inputs import sh
from layers import KINDS, Guard, Native

GREP = "grep -r 'not in any file' src || test $? = 1"
PYTEST = f"cd python && '{sys.executable}' -m pytest -q toolz"
UNTAR = "tar xf ARCHIVE --no-same-owner -C unpacked"
WRITE = "dd if=/dev/zero of=large bs=1M count=512"
REWRITE = f"""'{sys.executable}' -IS -c '
for path in open("LIST").read().splitlines():
    with open(path, "rb") as file: content = file.read()
    with open(path, "wb") as file: file.write(content[::-1])'"""
REWRITTEN = 2000


@dataclasses.dataclass
class Workload:
    name: str
    target: float
    script: str
    #: What requests are counted against: "tree", a number of files, or None for the total.
    files: object = "tree"
    #: Run untimed on the same mount.
    before: str = "true"
    after: str = "true"
    #: The file `large` is first dropped from every page cache.
    cold: bool = False


WORKLOADS = [
    # First, while the mount is new. The real files are in the page cache, for native too.
    Workload("grep -r, first after mounting", 6, GREP),
    Workload("grep -r, warm", 3, GREP, before=GREP),
    Workload("git status, warm", 1.3, "git status", before="git status; git status"),
    Workload("find -ls, warm", 1.3, "find src -ls", before="find src -ls; find src -ls"),
    Workload("untar", 5, UNTAR, before="rm -rf unpacked; mkdir unpacked"),
    Workload("rm -rf", 4, "rm -rf unpacked", before=f"test -d unpacked || {{ mkdir unpacked; {UNTAR}; }}"),
    Workload("rewrite 2,000 files", 3.5, REWRITE, REWRITTEN, after=REWRITE),
    Workload("512 MiB write", 4, WRITE, None, before="rm -f large"),
    Workload("512 MiB first read", 2, "dd if=large bs=1M", None, f"test -f large || {WRITE}", "rm large", cold=True),
    Workload("cargo build", 1.15, "cd rust/wrapper; cargo build --offline", None, after="rm -r rust/wrapper/target"),
    Workload("pytest", 1.15, PYTEST, None),
]


@dataclasses.dataclass
class Sample:
    seconds: float
    requests: object
    cpu: object


def evict(layer, real):
    for path in [layer.at / "large", f"/proc/self/fd/{real}/large"]:
        file = os.open(path, os.O_RDONLY)
        os.posix_fadvise(file, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(file)


def sample(layer, real, workload, expand):
    sh(f"exec >/dev/null; {expand(workload.before)}", layer.at)
    # So every change has a pre-image to save, and nobody pays for writing back what came before.
    layer.checkpoint()
    sh(f"sync -f '{layer.real.parent}'")
    if workload.cold:
        evict(layer, real)
    requests, cpu = layer.requests(), layer.cpu_seconds()
    start = time.perf_counter()
    done = subprocess.run(
        ["sh", "-ec", expand(workload.script)], cwd=layer.at, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE
    )
    seconds = time.perf_counter() - start
    if done.returncode != 0:
        sys.exit(f"{workload.name} failed on {layer.name}: {done.stderr.decode()[-2000:]}")
    cpu = None if cpu is None else layer.cpu_seconds() - cpu
    requests = None if requests is None else layer.requests() - requests
    sh(expand(workload.after), layer.at)
    return Sample(seconds, requests, cpu)


def measure(base, tree, names, rounds, wanted):
    workloads = [workload for workload in WORKLOADS if wanted(workload.name)]
    if not workloads:
        return
    sources = sorted(path.relative_to(tree.template) for path in (tree.template / "src").rglob("*") if path.is_file())
    (base / "list").write_text("".join(f"{path}\n" for path in sources[:: len(sources) // REWRITTEN][:REWRITTEN]))

    def expand(script):
        return script.replace("ARCHIVE", f"'{tree.archive}'").replace("LIST", str(base / "list"))

    layers, beneath = [], {}
    for kind in [Native, *(KINDS[name] for name in names)]:
        sh(f"cp -a '{tree.template}' {kind.name} && cd {kind.name} && git status && ({GREP})", base)
        if wanted("pytest"):
            sh(PYTEST, base / kind.name)
        layer = kind(base / kind.name)
        layers.append(layer)
        beneath[layer] = os.open(getattr(layer, "upper", layer.real), os.O_PATH)

    samples = {(workload.name, layer.name): [] for workload in workloads for layer in layers}
    memory = {layer: [] for layer in layers if isinstance(layer, Guard)}
    for turn in range(rounds):
        print(f"round {turn + 1} of {rounds}", file=sys.stderr, flush=True)
        order = layers[turn % len(layers) :] + layers[: turn % len(layers)]
        with contextlib.ExitStack() as mounts:
            for layer in layers:
                mounts.enter_context(layer.mounted())
            for workload in workloads:
                for layer in order:
                    samples[workload.name, layer.name].append(sample(layer, beneath[layer], workload, expand))
            for layer, sizes in memory.items():
                sizes.append(layer.memory())
        for layer in layers:
            # The guard keeps git from updating its index, which would leave the rewritten files to be read each time.
            sh("sleep 0.3; git status", layer.real)
            if layer in memory:
                layer.operate("gc", "--all")
    report(workloads, names, samples, tree)
    for layer, sizes in memory.items():
        print(f"Resident memory of {layer.name} after a round: {statistics.median(sizes) / 2**20:.0f} MiB\n")
    for descriptor in beneath.values():
        os.close(descriptor)


def report(workloads, names, samples, tree):
    guarded = "guard" in names
    header = ["Workload", "Native", "Target", *names] + ["Requests", "Guard's CPU"] * guarded
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for workload in workloads:
        native = [sample.seconds for sample in samples[workload.name, "native"]]
        row = [workload.name, f"{statistics.median(native) * 1000:,.0f} ms", str(workload.target)]
        for name in names:
            ratios = [sample.seconds / seconds for sample, seconds in zip(samples[workload.name, name], native)]
            digits = 2 if statistics.median(ratios) < 2 else 1
            row.append(f"{statistics.median(ratios):.{digits}f} ({min(ratios):.1f}-{max(ratios):.1f})")
        if guarded:
            guard = samples[workload.name, "guard"]
            requests = statistics.median(sample.requests for sample in guard)
            files = tree.files if workload.files == "tree" else workload.files
            row.append(f"{requests / files:.1f} a file" if files and requests > files else f"{requests:,.0f}")
            row.append(f"{statistics.median(sample.cpu for sample in guard) * 1000:,.0f} ms")
        print("| " + " | ".join(row) + " |")
    print(flush=True)
