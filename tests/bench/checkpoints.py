"""What must not grow with the tree or with history, beside the usual way to checkpoint: a shadow git repository."""

import os
import statistics
import sys
import time

from inputs import sh
from layers import Guard

LARGE = 200_000
EARLIER = 10_000


def timed(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def milliseconds(samples):
    return f"{statistics.median(samples) * 1000:,.1f} ms"


def edit(top, files=1):
    for number in range(files):
        with open(top / f"src/edited-{number}", "a") as file:
            file.write("one more line\n")


def pad(top, files):
    """Adds files of one line, a hundred to a directory. Few differ, which only helps git."""
    for number in range(files):
        directory = top / "src/padding" / str(number // 10_000) / str(number // 100)
        if number % 100 == 0:
            directory.mkdir(parents=True)
        with open(f"{directory}/module-{number}.rs", "w") as file:
            file.write(f"// {number % 100}\n")


def shadow(top, rounds):
    environment = {**os.environ, "GIT_DIR": str(top.with_name("shadow")), "GIT_WORK_TREE": str(top)}
    snapshot = "git add -A && git write-tree"
    # Files as new as the index would be hashed again each time.
    time.sleep(1)
    sh(f"git init -q && {snapshot} && {snapshot}", top, environment)
    samples = []
    for _ in range(rounds):
        edit(top)
        samples.append(timed(lambda: sh(snapshot, top, environment)))
    return milliseconds(samples)


def outside_edit(guard, beneath):
    """Until an append beneath the mount shows in the size that the mount reports."""
    size = (guard.at / "src/watched").stat().st_size
    with open(f"/proc/self/fd/{beneath}/src/watched", "a") as file:
        file.write("x")
    start = time.perf_counter()
    while (guard.at / "src/watched").stat().st_size == size:
        time.sleep(0.0002)
    return time.perf_counter() - start


def column(top, files, rounds, with_git):
    guard, beneath = Guard(top, contract=False), os.open(top, os.O_PATH)
    figures = {"`git add -A && git write-tree` after one edit": shadow(top, rounds) if with_git else ""}
    sh("sync -f .", top)
    start_ups, memory, checkpoints, restores = [], [], [], []
    for _ in range(rounds):
        with guard.mounted():
            start_ups.append(guard.start_up)
            memory.append(guard.memory())
            for _ in range(10):
                edit(top)
                checkpoints.append(timed(guard.checkpoint))
            before = guard.checkpoint()
            edit(top, 10)
            restores.append(timed(lambda: guard.operate("restore", before)))
    figures["Checkpoint after one edit, over the socket"] = milliseconds(checkpoints)
    figures["`restore` of 10 files"] = milliseconds(restores)
    figures["Start-up"] = milliseconds(start_ups)
    figures["`run -- true`"] = milliseconds([timed(lambda: guard.operate("run", "--", "true")) for _ in range(3 * rounds)])
    figures["Resident memory at the start"] = f"{statistics.median(memory) / 2**20:.1f} MiB"
    with guard.mounted():
        empty = guard.memory()
        sh("find src -ls >/dev/null", top)
        figures["More for each file that the kernel has cached"] = f"{(guard.memory() - empty) / files:.0f} bytes"
        delays = [outside_edit(guard, beneath) for _ in range(50)]
        figures["Slowest of 50 edits from outside to show"] = milliseconds([max(delays)])
        time.sleep(2)
        busy = guard.cpu_seconds()
        time.sleep(2)
        figures["CPU in two idle seconds"] = milliseconds([guard.cpu_seconds() - busy])
    os.close(beneath)
    return figures


def measure(base, tree, rounds):
    print("checkpoints", file=sys.stderr, flush=True)
    top, aged = base / "growing", base / "aged"
    for copy in [top, aged]:
        sh(f"mkdir {copy.name} && cp -a template/src {copy.name} && touch {copy.name}/src/watched", base)
        edit(copy, 10)
    columns = {f"{tree.files:,} files": column(top, tree.files, rounds, True)}
    pad(top, LARGE - tree.files)
    columns[f"{LARGE:,} files"] = column(top, LARGE, rounds, True)

    guard = Guard(aged, contract=False)
    with guard.mounted():
        for _ in range(EARLIER):
            edit(aged)
            guard.checkpoint()
    columns[f"{tree.files:,} files, {EARLIER:,} earlier checkpoints"] = column(aged, tree.files, rounds, False)

    print("| | " + " | ".join(columns) + " |\n" + "|---" * (len(columns) + 1) + "|")
    for row in next(iter(columns.values())):
        print(f"| {row} | " + " | ".join(figures[row] for figures in columns.values()) + " |")
