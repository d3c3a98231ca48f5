"""File work on each layer. The layers take turns at each workload, so that a drifting machine affects them alike."""

import contextlib
import dataclasses
import itertools
import os
import statistics
import subprocess
import sys

import user
from inputs import QUARTER, sh
from layers import KINDS, Native, Run

GREP = "grep -r 'not in any file' src || test $? = 1"
RIPGREP = "rg 'not in any file' quarter || test $? = 1"
NODE = "cd js; node imports.mjs"
TSC = "cd js; node_modules/.bin/tsc --noEmit"
VITEST = "cd js; node_modules/.bin/vitest run"
PANDAS = ".venv/bin/python -c 'import pandas'"
PYTEST = ".venv/bin/python -m pytest -q --pyargs toolz"
CARGO = "cd rust/wrapper; cargo build --offline"
NPM = "cd js; npm ci --offline --ignore-scripts --no-audit --no-fund"
UNTAR = "tar xf ~/.cache/tree.tar --no-same-owner -C unpacked"
WRITE = "dd if=/dev/zero of=large bs=1M count=512"
REWRITE = """python3 -IS -c '
for path in open("LIST").read().splitlines():
    with open(path, "rb") as file: content = file.read()
    with open(path, "wb") as file: file.write(content[::-1])'"""
PATCH = """python3 -IS -c '
for path in open("LIST").read().splitlines():
    with open(path, "r+b") as file: content = file.read(); file.seek(0); file.write(content[::-1])'"""
REWRITTEN = 2000


@dataclasses.dataclass
class Workload:
    name: str
    target: object
    script: str
    #: What requests are counted against: "tree", a number of files, or None for the total.
    files: object = "tree"
    #: Run untimed on the same mount.
    before: str = "true"
    after: str = "true"
    #: The file `large` is first dropped from every page cache.
    cold: bool = False
    #: It gets a run of its own, with these.
    flags: tuple = ()


WORKLOADS = [
    # Each "first" comes while the mount knows nothing of its files. The real ones are in the page cache, for native too.
    Workload("node, four imports, first", None, NODE, None),
    Workload("node, four imports", 1.1, NODE, None, before=NODE),
    Workload("tsc --noEmit", 1.1, TSC, None, before=TSC),
    Workload("vitest run", 1.1, VITEST, None, before=VITEST),
    Workload("import pandas, first", None, PANDAS, None),
    Workload("import pandas", 1.1, PANDAS, None, before=PANDAS),
    Workload("pytest", None, PYTEST, None, before=PYTEST),
    Workload("cargo build, clean", 1.1, CARGO, None, before="rm -rf rust/wrapper/target"),
    Workload("cargo build, again", 1.1, CARGO, None, before=f"({CARGO}); touch rust/crate/src/lib.rs"),
    Workload("ripgrep, 2,500 files", 2.5, RIPGREP, QUARTER, before=RIPGREP),
    Workload("grep -r, first", None, GREP),
    Workload("grep -r", None, GREP, before=GREP),
    Workload("git status", None, "git status", before="git status; git status"),
    Workload("find -ls", None, "find src -ls", before="find src -ls; find src -ls"),
    Workload("untar", 4, UNTAR, before="rm -rf unpacked; mkdir unpacked"),
    Workload("rm -rf", 3.5, "rm -rf unpacked", before=f"test -d unpacked || {{ mkdir unpacked; {UNTAR}; }}"),
    Workload("rewrite 2,000 files", None, REWRITE, REWRITTEN, after=REWRITE),
    Workload("patch 2,000 files in place", None, PATCH, REWRITTEN, after=REWRITE),
    Workload("512 MiB write", None, WRITE, None, before="rm -f large"),
    Workload("512 MiB first read", None, "dd if=large bs=1M", None, f"test -f large || {WRITE}", "rm large", cold=True),
    Workload("npm ci", 1.3, NPM, None, flags=("--packages", "install")),
]
EVICT = "dd if=large iflag=nocache count=0"


@dataclasses.dataclass
class Sample:
    seconds: float
    requests: object
    cpu: object


@contextlib.contextmanager
def crowd(is_busy):
    """Keeps every core busy."""
    count = len(os.sched_getaffinity(0)) * is_busy
    spinners = [subprocess.Popen(["sh", "-c", "while :; do :; done"]) for _ in range(count)]
    try:
        yield
    finally:
        for spinner in spinners:
            spinner.kill()
            spinner.wait()


def sample(layer, timer, workload, expand, is_busy):
    timer.time(expand(workload.before), layer.at)
    # So every change has a pre-image to save, and nobody pays for writing back what came before.
    layer.checkpoint()
    sh(f"sync -f '{layer.real.parent}'")
    if workload.cold:
        timer.time(EVICT, layer.at)
        sh(f"{EVICT} || true", getattr(layer, "upper", layer.real))
    requests, cpu = layer.requests(), layer.cpu_seconds()
    with crowd(is_busy):
        seconds = timer.time(expand(workload.script), layer.at)
    cpu = None if cpu is None else layer.cpu_seconds() - cpu
    requests = None if requests is None else layer.requests() - requests
    timer.time(expand(workload.after), layer.at)
    return Sample(seconds, requests, cpu)


def measure(base, tree, options, wanted):
    workloads = [workload for workload in WORKLOADS if wanted(workload.name)]
    if not workloads:
        return
    sources = sorted(path.relative_to(tree.template) for path in (tree.template / "src").rglob("*") if path.is_file())
    (base / "list").write_text("".join(f"{path}\n" for path in sources[:: len(sources) // REWRITTEN][:REWRITTEN]))

    def expand(script):
        return script.replace("LIST", str(base / "list"))

    layers = []
    for kind in [Native, *(KINDS[name] for name in options.layers)]:
        layer = kind(base / kind.name)
        sh(f"cp -a '{tree.template}' {kind.name} && cp -a '{tree.projects}'/project/. {kind.name}", base)
        sh(f"cp -a '{tree.projects}/home' '{layer.home}' && install -Dm 644 '{tree.archive}' '{layer.home}/.cache/tree.tar'")
        sh(f"chown -hR {user.ID}:{user.ID} {kind.name} '{layer.home}'", base)
        with user.Timer(layer.home) as timer:
            timer.time(f"git status; ({PANDAS}); {GREP}", layer.real)
        layers.append(layer)

    samples = {(workload.name, layer.name): [] for workload in workloads for layer in layers}
    memory = {layer: [] for layer in layers if isinstance(layer, Run)}
    for turn in range(options.rounds):
        print(f"round {turn + 1} of {options.rounds}", file=sys.stderr, flush=True)
        order = layers[turn % len(layers) :] + layers[: turn % len(layers)]
        for flags, group in itertools.groupby(workloads, lambda workload: workload.flags):
            with contextlib.ExitStack() as mounts:
                timers = {layer: mounts.enter_context(layer.entered(flags)) for layer in layers}
                for workload, layer in itertools.product(group, order):
                    samples[workload.name, layer.name].append(sample(layer, timers[layer], workload, expand, options.busy))
                for layer, sizes in memory.items():
                    sizes.append(layer.memory())
        for layer in layers:
            # The guard keeps git from updating its index, which would leave the rewritten files to be read each time.
            with user.Timer(layer.home) as timer:
                timer.time("sleep 0.3; git status", layer.real)
            if layer in memory:
                layer.operate("gc", "--all")
    report(workloads, options.layers, samples, tree)
    for layer, sizes in memory.items():
        print(f"Most resident memory of {layer.name} after a run: {max(sizes) / 2**20:.0f} MiB\n")


def report(workloads, names, samples, tree):
    guarded = "guard" in names
    header = ["Workload", "Native", "Target", *names] + ["Requests", "Guard's CPU"] * guarded
    print("| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for workload in workloads:
        native = [sample.seconds for sample in samples[workload.name, "native"]]
        row = [workload.name, f"{statistics.median(native) * 1000:,.0f} ms", str(workload.target or "")]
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
