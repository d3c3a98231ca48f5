"""Whether readers and large files hold up a small write, and how reading grows with the number of changes."""

import collections
import multiprocessing
import os
import pathlib
import statistics
import sys
import tempfile
import time

from checkpoints import pad, timed
from inputs import sh
from layers import Guard

FEW, MANY = 10_000, 100_000
LARGE_MIB = 1024
SHALLOW, DEEP = 1_000, 3_000
READERS = ["diff", "diff --stat", "status", "report"]


def keep_writing(path, started, stop, longest):
    while not stop.is_set():
        longest.value = max(longest.value, timed(lambda: path.write_text(f"{time.time()}\n")))
        started.set()
        time.sleep(0.001)


def longest_wait(guard, work):
    """The slowest open, write and close by another process that keeps overwriting a small file during `work`."""
    context = multiprocessing.get_context("fork")
    started, stop, longest = context.Event(), context.Event(), context.Value("d", 0)
    writer = context.Process(target=keep_writing, args=(guard.at / "src/small", started, stop, longest), daemon=True)
    writer.start()
    try:
        if not started.wait(60):
            sys.exit("the small write did not start")
        work()
    finally:
        stop.set()
        writer.join(60)
    if writer.exitcode != 0:
        sys.exit("the small write failed")
    return longest.value


def cost(guard, command):
    """Seconds, and the peak resident bytes of the guard and of the command."""
    process, peak = pathlib.Path(f"/proc/{guard.server.pid}"), guard.real.with_name("peak")
    # This makes the kernel forget the guard's earlier peak.
    (process / "clear_refs").write_text("5")
    # GNU time starts the command, since a child of this process would count this process's memory too.
    seconds = timed(lambda: guard.operate(*command.split(), prefix=["time", "--format=%M", f"--output={peak}"]))
    status = dict(line.split(":", 1) for line in (process / "status").read_text().splitlines())
    return seconds, int(status["VmHWM"].split()[0]) * 1024, int(peak.read_text()) * 1024


def change_files(top, files):
    """Appends to half as many files as `files`, and adds as many again in new directories."""
    for path in sorted((top / "src/padding").glob("*/*/*"))[: files // 2]:
        with open(path, "a") as file:
            file.write("one more line\n")
    pad(top / "src/added", files // 2)


def hard_link(top, samples):
    guard = Guard(top, contract=False)
    with guard.mounted():
        (top / "src/a").write_text("a\n")
        samples["before ln"].append(timed(lambda: guard.operate("status")))
        os.link(top / "src/a", top / "src/b")
        samples["after ln"].append(timed(lambda: guard.operate("status")))
    sh("rm -r src/a src/b $(cat .dsh-safe-workflow/location) .dsh-safe-workflow", top)


def many_changes(top, files, is_largest, samples):
    pad(top, files)
    if is_largest:
        hard_link(top, samples)
    guard = Guard(top)
    with guard.mounted():
        change_files(top, files)
        status = guard.call(action="status")
        if len(status["changes"]) + status["changesOmitted"] < files:
            sys.exit(f"the guard reports fewer than {files} changes")
        for command in READERS:
            samples[command, files].append(cost(guard, command))
        if is_largest:
            for command in ["diff", "status"]:
                samples[command].append(longest_wait(guard, lambda: guard.operate(command)))


def large_file(top, mebibytes, samples):
    """Truncating keeps the inode, so the content has to be copied out and back unless the filesystem can share it."""
    digest = sh(f"mkdir src && head -c {mebibytes}M /dev/urandom | tee large | cksum && sync -f .", top)
    guard = Guard(top)
    with guard.mounted():
        samples["idle"].append(longest_wait(guard, lambda: time.sleep(1)))
        samples["truncate"].append(longest_wait(guard, lambda: os.truncate(top / "large", 0)))
        samples["restore"].append(longest_wait(guard, lambda: guard.operate("restore", "start", "large")))
    if sh("cksum <large", top) != digest:
        sys.exit("the large file did not come back")


def other_filesystem(top, mebibytes, samples):
    """A deleted file can be linked into the store only on its own filesystem. Here the other one is in memory."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        for place, parent in [("same", top), ("other", pathlib.Path(memory))]:
            workspace = parent / "workspace"
            sh(f"mkdir workspace && head -c {mebibytes}M /dev/urandom > workspace/large && sync -f .", parent)
            if place == "other":
                samples["cp"].append(timed(lambda: sh(f"cp large {top}/copy && sync {top}/copy", workspace)))
            guard = Guard(top, contract=False)
            guard.at = workspace
            with guard.mounted():
                samples["delete", place].append(timed((workspace / "large").unlink))


def deep_chain(top, depth, samples):
    sh(f"mkdir -p src/{'d/' * depth}", top)
    with Guard(top).mounted():
        samples["rm", depth].append(timed(lambda: sh("rm -r src/d", top)))


def table(*rows):
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    print("", header, "|---" * len(rows[0]) + "|", *body, sep="\n", flush=True)


def milliseconds(seconds):
    return f"{seconds * 1000:,.1f} ms"


def measure(base, rounds, shrink):
    print("rooms", file=sys.stderr, flush=True)
    few, many, mebibytes, shallow, deep = (max(2, size // shrink) for size in [FEW, MANY, LARGE_MIB, SHALLOW, DEEP])
    samples, top = collections.defaultdict(list), base / "rooms"
    for _ in range(rounds):
        for work, *arguments in [
            (many_changes, few, False),
            (many_changes, many, True),
            (large_file, mebibytes),
            (other_filesystem, mebibytes),
            (deep_chain, shallow),
            (deep_chain, deep),
        ]:
            top.mkdir()
            work(top, *arguments, samples)
            sh("rm -rf rooms home && sync -f .", base)

    waits = {
        "idle": "nothing else",
        "diff": f"`diff` of {many:,} changes",
        "status": f"`status` of {many:,} changes",
        "truncate": f"truncating another file of {mebibytes:,} MiB",
        "restore": f"`restore` of another file of {mebibytes:,} MiB",
    }
    table(
        ["During", "Longest small write, of all rounds"],
        *([during, milliseconds(max(samples[key]))] for key, during in waits.items()),
    )

    def compared(first, second):
        first, second = statistics.median(first), statistics.median(second)
        return [milliseconds(first), milliseconds(second), f"{second / first:.1f}×"]

    def reader(command):
        sizes = [samples[command, few], samples[command, many]]
        peaks = [" + ".join(f"{max(costs[who] for costs in size) / 2**20:.0f}" for who in [1, 2]) for size in sizes]
        times = compared(*([costs[0] for costs in size] for size in sizes))
        return [f"`{command}`", *times, *(f"{peak} MiB" for peak in peaks)]

    peaks = [f"Peak of guard + command, {size:,}" for size in [few, many]]
    table(["", f"{few:,} changed files", f"{many:,}", "Ratio", *peaks], *map(reader, READERS))
    link = compared(samples["before ln"], samples["after ln"])
    chain = compared(samples["rm", shallow], samples["rm", deep])
    table(
        ["", "First", "Second", "Ratio"],
        [f"`status` in {many:,} files, before and after `ln a b`", *link],
        [f"`rm -r` of a chain of {shallow:,} directories, and of {deep:,}", *chain],
        [
            f"Deleting {mebibytes:,} MiB: `cp` and `sync`, and `rm` with the store on another filesystem",
            *compared(samples["cp"], samples["delete", "other"]),
        ],
        [
            "The same, with the store on the workspace's filesystem",
            *compared(samples["cp"], samples["delete", "same"]),
        ],
    )
