#!/bin/bash
# The tools from npm and PyPI that tests/toolchains/ runs on the mount.
set -euo pipefail

# install DIR PACKAGE@VERSION...
install() {
    local dir=$TEST_TOOLS/$1
    shift
    [ "$(cat "$dir/installed" 2>/dev/null)" = "$*" ] && return
    rm -rf "$dir"
    mkdir -p "$dir"
    echo '{"private": true}' >"$dir/package.json"
    npm install --prefix "$dir" --no-audit --no-fund --no-package-lock --ignore-scripts --loglevel error "$@"
    echo "$*" >"$dir/installed"
}

install js-project typescript@5.9.3 vite@6.3.5 vitest@3.2.4
install pnpm pnpm@10.34.10
install lint-staged lint-staged@15.5.2
install bun "@oven/bun-linux-$(uname -m | sed s/x86_64/x64/)@1.5.0"
mkdir -p "$TEST_TOOLS/bin"
ln -sf ../pnpm/node_modules/.bin/pnpm ../lint-staged/node_modules/.bin/lint-staged "$TEST_TOOLS"/bun/node_modules/@oven/*/bin/bun \
    "$TEST_TOOLS/bin/"

if [ ! -x "$TEST_TOOLS/uv/bin/uv" ]; then
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --target "$TEST_TOOLS/uv" uv==0.13.15
fi
ln -sf ../uv/bin/uv ../uv/bin/uvx "$TEST_TOOLS/bin/"
