#!/bin/bash
# Two Debian trees, so that the container tests need no registry, and the official dev container CLI.
#
#   debian/          bare; the base image, and where tests/install.sh runs the release
#   debian-build/    the same with a linker; the builder image, into which the tests mount this machine's Rust
set -euo pipefail
tools=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}

# What is built on this machine must run there.
# shellcheck disable=SC1091
suite=$(. /etc/os-release && if [ "$ID" = debian ]; then echo "$VERSION_CODENAME"; else echo stable; fi)

# Each is made under another name, so that one that exists is whole. Their mounts stay in a namespace of their own.
if [ ! -d "$tools/debian" ]; then
    rm -rf --one-file-system "$tools/debian.new"
    unshare --mount debootstrap --variant=minbase "$suite" "$tools/debian.new" >/dev/null
    rm -f "$tools"/debian.new/var/cache/apt/archives/*.deb
    mv "$tools/debian.new" "$tools/debian"
fi
if [ ! -d "$tools/debian-build" ]; then
    rm -rf --one-file-system "$tools/debian-build.new"
    cp -a "$tools/debian" "$tools/debian-build.new"
    DEBIAN_FRONTEND=noninteractive LC_ALL=C chroot "$tools/debian-build.new" sh -c \
        'apt-get update -qq && apt-get install -qqy -o Dpkg::Use-Pty=0 --no-install-recommends gcc libc6-dev && apt-get clean' >/dev/null
    mv "$tools/debian-build.new" "$tools/debian-build"
fi

cli=@devcontainers/cli@0.80.1
if [ "$(cat "$tools/devcontainer/installed" 2>/dev/null)" != "$cli" ]; then
    npm install --prefix "$tools/devcontainer" --silent --no-audit --no-fund --no-package-lock --ignore-scripts "$cli"
    echo "$cli" >"$tools/devcontainer/installed"
fi
mkdir -p "$tools/bin"
ln -sf ../devcontainer/node_modules/.bin/devcontainer "$tools/bin/devcontainer"
