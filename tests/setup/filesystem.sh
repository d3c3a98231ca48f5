#!/bin/sh
# Installs the two conformance suites. They are built without optimisation, to save time.
set -eu
tools=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}

for crate in pjdfstest@0.2.2 fsx@0.3.2; do
    [ -x "$tools/bin/${crate%@*}" ] ||
        CARGO_PROFILE_DEV_DEBUG=false cargo install --quiet --locked --debug --root "$tools" "$crate"
done
