#!/bin/sh
# Installs both versions of DeepSeek Harness, the official MCP client, pnpm, and the JavaScript checkers.
set -eu
tools=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}/hosts
mkdir -p "$tools"

for version in 0.1.5rc1 0.2.1rc2; do
    directory=$tools/dsh-$version
    [ -x "$directory/dsh" ] && continue
    rm -rf "$directory"
    python3 -m pip install --quiet --disable-pip-version-check --root-user-action=ignore --no-deps \
        --target "$directory" "deepseek-harness-runtime-bin==$version"
    ln -s "$(find "$directory" -name 'deepseek-harness-sdk-runtime-linux-*' ! -name '*-rg')" "$directory/dsh"
done

packages="@modelcontextprotocol/sdk@1.32.3 @types/node@22.18.0 oxlint@1.99.0 pnpm@10.34.10 typescript@5.9.3"
if [ "$(cat "$tools/packages" 2>/dev/null)" != "$packages" ]; then
    # shellcheck disable=SC2086 # one word for each package
    npm install --prefix "$tools" --silent --no-audit --no-fund --no-package-lock --ignore-scripts --save-exact $packages
    echo "$packages" >"$tools/packages"
fi
