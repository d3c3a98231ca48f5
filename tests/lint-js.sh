#!/bin/sh
# Type-checks the plugins and lints all JavaScript, with the tools that tests/setup/hosts.sh installs.
set -eu
cd "$(dirname "$0")/.."
modules=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}/hosts/node_modules

"$modules/.bin/tsc" --noEmit --allowJs --checkJs --strict --noUncheckedIndexedAccess --noUnusedLocals \
    --target es2024 --module nodenext --typeRoots "$modules/@types" --types node src/agents/dsh/plugin/*.mjs \
    src/agents/opencode/plugin.mjs
"$modules/.bin/oxlint" --deny-warnings --deny correctness --deny suspicious --deny eqeqeq --deny no-undef-init \
    --ignore-pattern target .
