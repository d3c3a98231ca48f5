#!/bin/sh
# Unpacks a release archive into /usr/local. The options arrive as $ARCHIVE and $SHA256.
set -eu

refuse() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 1
}

if [ -n "${ARCHIVE-}" ]; then
    [ -n "${SHA256-}" ] || refuse "the option archive came without sha256" "Copy it from the archive's .sha256 file."
    command -v curl >/dev/null || refuse "this image has no curl" "Install it, or put the archive in the Feature's folder."
    file=$(mktemp)
    trap 'rm -f "$file"' EXIT
    curl --fail --silent --show-error --location --output "$file" "$ARCHIVE"
else
    set -- "$(dirname "$0")"/safe-workflow-*.tar.gz
    if [ $# -ne 1 ] || [ ! -f "$1" ]; then
        refuse "the Feature's folder must hold exactly one safe-workflow-*.tar.gz" \
            "Build one there with scripts/release.sh FOLDER, or set the options archive and sha256."
    fi
    file=$1
fi

if [ -n "${SHA256-}" ] && [ "$(sha256sum <"$file" | cut -d' ' -f1)" != "$SHA256" ]; then
    refuse "the archive does not have the checksum $SHA256" "Check both options."
fi
tar -C /usr/local --strip-components=1 --no-same-owner --no-overwrite-dir --keep-directory-symlink \
    --wildcards -xzf "$file" '*/bin' '*/share'
# A new volume takes its mode from the directory that it covers, and the container's user is not known here.
install -d -m 1777 /var/lib/safe-workflow/stores
/usr/local/bin/safe-workflow --version ||
    refuse "the binary does not run in this image" "Use an archive built for its processor, and for a glibc no newer than its own."
