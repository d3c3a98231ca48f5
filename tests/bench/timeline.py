"""Whether the commands that look at steps stay quick with very many of them, in a small tree and a large one."""

import sys

from checkpoints import LARGE, milliseconds, pad, timed
from inputs import sh
from layers import Guard
from rooms import table

STEPS = 10_000
FILES = 100


def measure(base, rounds, shrink):
    print("timeline", file=sys.stderr, flush=True)
    steps, rows = max(FILES, STEPS // shrink), []
    commands = ["steps", "blame src/edited-7", f"at s-{steps} -- true", f"at s-{steps // 2} -- true", "at s-1 -- true"]
    for files in [1_000, LARGE // shrink]:
        top = base / "timeline"
        top.mkdir()
        pad(top, files)
        guard = Guard(top, contract=False)
        script = f"for n in $(seq {steps}); do echo line $n >> src/edited-$((n % {FILES})); done"
        guard.operate("run", "--", "sh", "-c", f"cd '{top}'; {script}")
        if f"{steps} steps" not in guard.operate("runs").decode():
            sys.exit(f"the run did not make {steps} steps")
        times = ([timed(lambda: guard.operate(*command.split())) for _ in range(rounds)] for command in commands)
        rows.append([f"{files:,} files", *map(milliseconds, times)])
        sh("rm -rf timeline home && sync -f .", base)
    table([f"{steps:,} steps", *(f"`{command}`" for command in commands)], *rows)
