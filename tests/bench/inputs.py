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
PROJECTS = pathlib.Path(os.environ.get("TEST_TOOLS", CACHE / "safe-workflow-tests")) / "bench-projects"

FILES = 10_000
QUARTER = FILES // 4
NPM_PACKAGES = "date-fns@4.1.0 lodash-es@4.17.21 rxjs@7.8.2 zod@3.25.76 @types/lodash-es@4.17.12 typescript@5.9.3 vite@6.3.5 vitest@3.2.4"
PYTHON_PACKAGES = "pandas==2.2.3 pytest==8.3.5 toolz==1.0.0"
IMPORTS = """import { addDays } from "date-fns";
import { chunk } from "lodash-es";
import { of } from "rxjs";
import { z } from "zod";
export const all = [addDays(0, 1), chunk([1], 1), of(1), z.string()];
"""
TEST = """import { expect, test } from "vitest";
import { all } from "./index";
test("all", () => expect(all).toHaveLength(4));
"""
CLONE_NEWNS = 0x20000


@dataclasses.dataclass
class Tree:
    archive: pathlib.Path
    template: pathlib.Path
    #: Holds `project`, whose installed packages go into the tree, and `home`, with npm's cache.
    projects: pathlib.Path
    files: int
    size: int


def sh(script, cwd=None, env=None):
    """Runs a script that must succeed, and returns what it printed."""
    done = subprocess.run(["bash", "-ec", script], cwd=cwd, env=env, capture_output=True, text=True, timeout=1800)
    if done.returncode != 0:
        sys.exit(f"`{script}` failed in {cwd}:\n{done.stdout[-2000:]}{done.stderr[-2000:]}")
    return done.stdout


def install(build):
    if not all(map(shutil.which, ["bindfs", "fuse-overlayfs", "mkfs.ext4", "time", "rg", "pgrep"])):
        sh("apt-get update && apt-get install --yes bindfs fuse-overlayfs e2fsprogs time ripgrep procps python3-venv")
    if not (PROJECTS / "installed").exists():
        install_projects()
    if build:
        sh("cargo build --release --locked --workspace --bins --examples", REPOSITORY)


def install_projects():
    js = PROJECTS / "project/js"
    sh(f"rm -rf '{PROJECTS}' && mkdir -p '{js}' '{PROJECTS}/home'")
    options = {"module": "esnext", "moduleResolution": "bundler", "target": "es2022", "strict": True, "skipLibCheck": True}
    (js / "tsconfig.json").write_text(json.dumps({"compilerOptions": options, "files": ["index.ts"]}))
    (js / "package.json").write_text('{"private": true, "type": "module"}')
    for name, text in [("imports.mjs", IMPORTS), ("index.ts", IMPORTS), ("index.test.ts", TEST)]:
        (js / name).write_text(text)
    # With no addresses in the lockfile, `npm ci` would not find the archives in the cache.
    flags = "--omit-lockfile-registry-resolved=false --ignore-scripts --no-audit --no-fund"
    sh(f"npm install --cache '{PROJECTS}/home/.npm' {flags} {NPM_PACKAGES}", js)
    sh(f"/usr/bin/python3 -m venv .venv && .venv/bin/pip install {PYTHON_PACKAGES}", js.parent)
    (PROJECTS / "installed").touch()


@contextlib.contextmanager
def scratch(disk):
    """An empty directory. From here on, mounts are private to this process and its children."""
    if ctypes.CDLL(None).unshare(CLONE_NEWNS) != 0:
        sys.exit("cannot make a mount namespace")
    sh("mount --make-rprivate /")
    with tempfile.TemporaryDirectory(prefix="safe-workflow-bench-", dir=disk or "/srv") as top:
        top = pathlib.Path(top).resolve()
        top.chmod(0o755)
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
    for path in sorted((template / "src").rglob("*.rs"))[:QUARTER]:
        copy = template / "quarter" / path.relative_to(template / "src")
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(path, copy)

    (template / ".gitignore").write_text("target/\n__pycache__/\n.pytest_cache/\nnode_modules/\n.venv/\n")
    git = "git -c user.name=bench -c user.email=bench@example.invalid -c gc.auto=0"
    sh(f"find . -exec touch -d yesterday {{}} + && {git} init -q && {git} add -A && {git} commit -qm tree", template)
    sh("git repack -adq --window=0 && tar cf ../tree.tar -C src .", template)
    return Tree(base / "tree.tar", template, PROJECTS, count, size)


def describe(tree, options):
    cpu = re.search(r"model name\s*: (.*)", pathlib.Path("/proc/cpuinfo").read_text())
    medium = sh(f"findmnt -no FSTYPE -T '{options.disk}'").strip() + " on disk" if options.disk else "ext4 in RAM"
    return (
        f"{len(os.sched_getaffinity(0))} cores of {cpu[1] if cpu else os.uname().machine}, "
        f"Linux {os.uname().release.split('-')[0]}, {medium}; {tree.files:,} files, {tree.size / 1e6:.0f} MB; "
        f"medians of {options.rounds} rounds{', every core kept busy' * options.busy}\n"
    )
