"""What the benchmark works on: the tools, a scratch filesystem, and a tree of real source code."""

import contextlib
import ctypes
import dataclasses
import json
import os
import pathlib
import re
import shutil
import subprocess
import sys
import tempfile

REPOSITORY = pathlib.Path(__file__).resolve().parents[2]
RELEASE = pathlib.Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")).resolve() / "release"
CACHE = pathlib.Path(os.environ.get("XDG_CACHE_HOME", pathlib.Path.home() / ".cache"))
PYTHON_PACKAGES = pathlib.Path(os.environ.get("TEST_TOOLS", CACHE / "safe-workflow-tests")) / "bench"

FILES = 10_000
CLONE_NEWNS = 0x20000


@dataclasses.dataclass
class Tree:
    archive: pathlib.Path
    template: pathlib.Path
    files: int
    size: int


def sh(script, cwd=None, env=None):
    """Runs a script that must succeed, and returns what it printed."""
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(f"`{script}` failed in {cwd}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def install(build):
    if not all(map(shutil.which, ["bindfs", "fuse-overlayfs", "mkfs.ext4", "time"])):
        sh("apt-get update && apt-get install --yes bindfs fuse-overlayfs e2fsprogs time")
    if not (PYTHON_PACKAGES / "toolz").exists():
        sh(f"'{sys.executable}' -m pip install --target '{PYTHON_PACKAGES}' pytest==8.3.5 toolz==1.0.0")
    if build:
        sh("cargo build --release --locked --workspace --bins --examples", REPOSITORY)


@contextlib.contextmanager
def scratch(disk):
    """An empty directory. From here on, mounts are private to this process and its children."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        sys.exit("cannot make a mount namespace")
    sh("mount --make-rprivate /")
    with tempfile.TemporaryDirectory(prefix="safe-workflow-bench-", dir=disk) as top:
        top = pathlib.Path(top).resolve()
        if disk:
            yield top
            return
        sh(f"mount -t tmpfs -o size=12G bench '{top}'")
        try:
            # Initialised now, or the kernel would do it in the background of the first rounds.
            sh("mkfs.ext4 -q -N 600000 -E lazy_itable_init=0,lazy_journal_init=0 image 10G", top)
            sh("mkdir fs && mount -o loop image fs", top)
            yield top / "fs"
        finally:
            sh(f"umount --lazy '{top}'")


def source_tree(base):
    """A git repository that holds the sources of the crates in Cargo.lock, in name order, up to 10,000 files."""
    packages = json.loads(sh("cargo metadata --locked --format-version 1", REPOSITORY))["packages"]
    crates = {p["name"]: pathlib.Path(p["manifest_path"]).parent for p in packages if p["source"]}
    template = base / "template"
    count = size = 0
    for name, directory in sorted(crates.items()):
        # Those are megabytes of generated bindings.
        if count < FILES and not re.match("win|linux-raw", name):
            # Some dot entries would be secret or held.
            shutil.copytree(directory, template / "src" / name, ignore=shutil.ignore_patterns(".*"))
            sizes = [path.stat().st_size for path in (template / "src" / name).rglob("*") if path.is_file()]
            count, size = count + len(sizes), size + sum(sizes)

    # A wrapper, so that cargo does not want the crate's own development dependencies.
    shutil.copytree(crates["regex-syntax"], template / "rust/crate")
    manifest = "[package]\nname = 'wrapper'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n"
    (template / "rust/wrapper").mkdir()
    (template / "rust/wrapper/Cargo.toml").write_text(manifest + "[dependencies]\nregex-syntax.path = '../crate'\n")
    (template / "rust/wrapper/lib.rs").touch()
    sh("cargo generate-lockfile --offline", template / "rust/wrapper")
    # The test runner lives in the workspace too, as in a virtual environment.
    shutil.copytree(PYTHON_PACKAGES, template / "python")

    (template / ".gitignore").write_text("target/\n__pycache__/\n.pytest_cache/\n")
    git = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"
    sh(f"find . -exec touch -d yesterday {{}} + && {git} init -q && {git} add -A && {git} commit -qm tree", template)
    sh("git repack -adq --window=0 && tar cf ../tree.tar -C src .", template)
    return Tree(base / "tree.tar", template, count, size)


def describe(tree, options):
    cpu = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    medium = sh(f"findmnt -no FSTYPE -T '{options.disk}'").strip() + " on disk" if options.disk else "ext4 in RAM"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else os.uname().machine}, "
        f"Linux {os.uname().release.split('-')[0]}, {medium}; {tree.files:,} files, {tree.size / 1e6:.0f} MB; "
        f"medians of {options.rounds} rounds\n"
    )
