#!/bin/bash
# Installs what the tests need and runs them all. For Debian or Ubuntu with Rust and Node.js 20 or later.
#
# The tests mount filesystems and act as other users, so they run as root, in mount namespaces of their own.
# Debian packages are installed on the system; all else goes into $TEST_TOOLS, which cannot be in /tmp, since DSH's
# sandbox hides that. Arguments go to `cargo test`.
set -euo pipefail
cd "$(dirname "$0")/.."

if [ "$(id -u)" != 0 ]; then
    # Root gets a build directory and a cache of its own, and leaves no file of its own among yours.
    exec sudo env "PATH=$PATH" "RUSTUP_HOME=${RUSTUP_HOME:-$HOME/.rustup}" \
        CARGO_TARGET_DIR=/var/cache/safe-workflow-tests/target TEST_TOOLS=/var/cache/safe-workflow-tests \
        bash tests/run.sh "$@"
fi

export TEST_TOOLS=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}
mkdir -p "$TEST_TOOLS/bin"

missing=()
while read -r package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
done < <(grep -hv '^\(#\|$\)' tests/setup/*.apt | sort -u)
if [ ${#missing[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qqy "${missing[@]}" >/dev/null
fi
# The tools are mostly downloaded, so the build goes on beside that.
cargo test --locked --workspace --no-run "$@" &
build=$!
for setup in tests/setup/*.sh; do
    bash "$setup"
done
wait "$build"

cargo test --locked --workspace --no-fail-fast "$@"
if [ $# -eq 0 ]; then
    bash tests/install.sh
fi
