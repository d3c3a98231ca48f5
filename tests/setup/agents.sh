#!/bin/bash
# Installs the agents other than DSH, at the versions that docs/agents.md names.
set -euo pipefail
tools=$TEST_TOOLS/agents
packages=(@anthropic-ai/claude-code@2.1.358 @openai/codex@0.177.3 @google/gemini-cli@0.72.0 opencode-ai@1.19.5)
aider="aider-chat==0.86.2"
[ "$(cat "$tools/installed" 2>/dev/null)" = "${packages[*]} $aider" ] && exit

rm -rf "$tools"
mkdir -p "$tools/home"
npm install --prefix "$tools" --no-audit --no-fund --no-package-lock --ignore-scripts --loglevel error "${packages[@]}"
# These put each program in its place, and run it.
for script in @anthropic-ai/claude-code/install.cjs opencode-ai/postinstall.mjs; do
    HOME=$tools/home node "$tools/node_modules/$script"
done

# For uv.
bash "$(dirname "$0")/toolchains.sh"
"$TEST_TOOLS/bin/uv" venv --quiet --python '>=3.10,<3.13' "$tools/aider"
"$TEST_TOOLS/bin/uv" pip install --quiet --native-tls --no-cache --python "$tools/aider" "$aider"
ln -s ../../aider/bin/aider "$tools/node_modules/.bin/"
echo "${packages[*]} $aider" >"$tools/installed"
