#!/usr/bin/env bash
# Installs the product in each of the three ways, deletes the source, and has each binary do the whole job.
# Needs root and the setup scripts (tests/run.sh). Debug builds in the usual target directory keep it short.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/..")
tools=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$checkout/target} CARGO_INCREMENTAL=0
work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT

step() { printf '== %s (at %d s)\n' "$1" "$SECONDS"; }
install_into() { cargo install --quiet --locked --debug --root "$work/$1" "${@:2}"; }

# The files as they are now, committed or not, in a repository of their own.
source=$(mktemp -d "$work/safe-workflow-test-XXXXXXXX")
git -C "$checkout" ls-files -z --cached --others --exclude-standard |
    tar -C "$checkout" --null --files-from=- --ignore-failed-read -c | tar -C "$source" -x
git -C "$source" init --quiet
git -C "$source" add --all
git -C "$source" -c user.name=test -c user.email=test@example.invalid commit --quiet --message=Source

# Cargo cannot tell that a checkout or an archive differs from the one that it built last time.
(cd "$checkout" && cargo clean --quiet -p safe-workflow -p safe-workflow-fs -p safe-workflow-fuse)

step "from a git URL"
install_into git --git "file://$source" safe-workflow
# Cargo keeps a checkout under that unique name. The binary must not need it.
rm -rf "${CARGO_HOME:-$HOME/.cargo}"/git/{db,checkouts}/"$(basename "$source")"-*

step "from the packaged crates"
(cd "$source" && cargo package --quiet --locked --workspace --no-verify)
version=$("$work/git/bin/safe-workflow" --version | cut -d' ' -f2)
crates=$work/crates
mkdir "$crates"
package=$crates/safe-workflow-$version
tar -C "$crates" -xf "$CARGO_TARGET_DIR/package/safe-workflow-$version.crate"
# The packaged lockfile pins the other crates by their checksums in the registry. Point it at those archives, unpacked.
patches=()
for name in safe-workflow-fs safe-workflow-fuse; do
    archive=$CARGO_TARGET_DIR/package/$name-$version.crate
    tar -C "$crates" -xf "$archive"
    grep -q "^checksum = \"$(sha256sum <"$archive" | cut -d' ' -f1)\"" "$package/Cargo.lock"
    sed -i "/^name = \"$name\"/,/^\$/{/^source\|^checksum/d}" "$package/Cargo.lock"
    patches+=(--config "patch.crates-io.$name.path='$crates/$name-$version'")
done
install_into crate --path "$package" "${patches[@]}"

step "from a release archive"
archive=$("$source/scripts/release.sh" --debug "$work/dist" 2>"$work/release.log") || { cat "$work/release.log"; exit 1; }
(cd "$work/dist" && sha256sum --quiet --check ./*.sha256)
mkdir "$work/archive"
tar -C "$work/archive" --strip-components=1 -xf "$archive"
MANPATH=$work/archive/share/man man safe-workflow-run | grep -- --allow >/dev/null
bash -n "$work/archive/share/bash-completion/completions/safe-workflow"

rm -rf "$source" "$crates"

# Each job sees a bare Debian with the installation at /usr/local, and nothing of this machine but its kernel.
for way in git crate archive; do
    step "the job, as installed from the $way"
    mkdir "$work/$way.out"
    timeout 60 bwrap --ro-bind "$tools/debian" / --ro-bind "$work/$way" /usr/local --bind "$work/$way.out" /srv \
        --tmpfs /tmp --tmpfs /run --tmpfs /root --proc /proc --dev /dev --dev-bind /dev/fuse /dev/fuse \
        --unshare-pid --die-with-parent --cap-add ALL --chdir /srv \
        --clearenv --setenv PATH /usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin --setenv HOME /root \
        bash -c "$(<"$checkout/tests/install/job.sh")"
done
step "done"
