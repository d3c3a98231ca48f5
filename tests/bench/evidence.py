"""What it costs to know that a pass still counts, beside a native walk that only reads each file's times."""

import collections
import json
import shutil
import statistics
import sys
import time

from checkpoints import LARGE, edit, pad, timed
from inputs import sh
from layers import Guard
from rooms import milliseconds, table

WALK = "`find -printf '%C@'`, natively"
# Until then the guard does not trust a file's times, and reads it again.
SETTLE_SECONDS = 3.1


def state(guard):
    return guard.call(action="status")["checks"][0]["state"]


def expect(wanted, found):
    if found != wanted:
        sys.exit(f"the check is {found}, not {wanted}")


def one_round(top, samples):
    def sample(name, work):
        samples[name].append(timed(work))

    sample(WALK, lambda: sh("find src -printf '%C@\\n' >/dev/null", top))
    guard = Guard(top, contract=False)
    with guard.mounted():
        guard.call(op="start", title="Benchmark", goal="Be timed", checks=["true"])
        sample("The first `verify` of `true`, which reads every file", lambda: guard.call(op="verify"))
        sample("`status` while the pass is fresh", lambda: expect("fresh", state(guard)))
        edit(top)
        sample("`status` after one edit", lambda: expect("stale", state(guard)))
        sample("A later `verify`", lambda: guard.call(op="verify"))
        sample("Checkpoint while there is a pass", guard.checkpoint)
        memory = guard.memory()
    with guard.mounted():
        samples["Start-up while there is a pass"].append(guard.start_up)
        expect("fresh", state(guard))
    sample("`close` with no guard running", lambda: guard.operate("close"))
    # The stored hashes go with the store, so that the next round's first `verify` has none.
    store = json.loads(guard.operate("status", "--json")).get("storeDir", top / ".dsh-safe-workflow")
    shutil.rmtree(store)
    return memory


def measure(base, rounds, shrink):
    print("evidence", file=sys.stderr, flush=True)
    top, files, samples = base / "evidence", max(2, LARGE // shrink), collections.defaultdict(list)
    pad(top, files)
    sh("sync -f .", top)
    time.sleep(SETTLE_SECONDS)
    memory = max(one_round(top, samples) for _ in range(rounds))
    sh("rm -r evidence", base)

    def row(name):
        ratio = statistics.median(own / walk for own, walk in zip(samples[name], samples[WALK]))
        return [name, milliseconds(statistics.median(samples[name])), f"{ratio:.2f}"]

    table([f"In {files:,} files", "Time", "Native walks"], *map(row, samples))
    print(f"\nThe guard then holds {memory / 2**20:.0f} MiB.")
