#!/usr/bin/env bash
# Builds safe-workflow-VERSION-ARCH-linux.tar.gz and its checksum, and prints the archive's path.
#
#   scripts/release.sh [--debug] [OUTPUT_DIR]      (default: target/dist)
#
# The archive is laid out like /usr/local. The binary links glibc dynamically, so that accounts from LDAP and the like
# resolve: build on the oldest Debian that it is to run on. Equal binaries give equal archives.
set -euo pipefail

profile=release
if [[ ${1-} == --debug ]]; then
    profile=dev
    shift
fi
if [[ $# -gt 1 || ${1-} == -* ]]; then
    echo "usage: $0 [--debug] [OUTPUT_DIR]" >&2
    exit 2
fi
source=$(realpath "$(dirname "$0")/..")
output=$(realpath -m "${1:-$source/target/dist}")
stage=$(mktemp -d)
trap 'rm -rf "$stage"' EXIT
umask 022
cd "$source"

tree=$stage/tree
binary=$tree/bin/safe-workflow
cargo install --locked --no-track --profile "$profile" --path . --root "$tree" \
    --target-dir "${CARGO_TARGET_DIR:-target}" >&2

# Debian's essential packages bring these libraries and no others that the binary could want.
needed=$(readelf --dynamic "$binary" | sed -n 's/.*(NEEDED).*\[\(.*\)\]/\1/p')
if extra=$(grep -Ev '^(libc|libm|libgcc_s|ld-linux[^.]*)\.so\.[0-9]+$' <<<"$needed"); then
    echo "error: the binary needs libraries that a bare Debian lacks: $extra" >&2
    exit 1
fi
glibc=$(readelf --version-info "$binary" | grep -o 'GLIBC_[0-9.]*' | sort -V | tail -n 1)

share=$tree/share
mkdir -p "$share"/{bash-completion/completions,zsh/site-functions,fish/vendor_completions.d,doc/safe-workflow}
"$binary" manual --man "$share/man/man1"
"$binary" completions bash >"$share/bash-completion/completions/safe-workflow"
"$binary" completions zsh >"$share/zsh/site-functions/_safe-workflow"
"$binary" completions fish >"$share/fish/vendor_completions.d/safe-workflow.fish"
cp -r LICENSE README*.md CHANGELOG.md docs "$share/doc/safe-workflow/"

name=$("$binary" --version | tr ' ' -)-$(uname -m)-linux
epoch=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
mv "$tree" "$stage/$name"
mkdir -p "$output"
tar -C "$stage" --sort=name --owner=0 --group=0 --numeric-owner --mode=u=rwX,go=rX --mtime="@$epoch" -c "$name" |
    gzip -n >"$output/$name.tar.gz"
(cd "$output" && sha256sum "$name.tar.gz" >"$name.tar.gz.sha256")

echo "It needs glibc ${glibc#GLIBC_} or later." >&2
echo "$output/$name.tar.gz"
