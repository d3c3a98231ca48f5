#!/usr/bin/env bash
# Boots Debian's stable kernel under QEMU, and runs there the job of tests/install.sh, as a plain user, and some of the tests.
# Each argument is SUITE:FILTER. Needs root on x86-64 Debian 12, and that tests/run.sh has run.
set -euo pipefail

checkout=$(realpath "$(dirname "$0")/../..")
tools=${TEST_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/safe-workflow-tests}
# Of those that are skipped, two outlast their time limits under emulation, and in one bindfs keeps an open file's old pages.
[ $# -gt 0 ] || set -- containment:layers:: containment:outside::temporary containment:secrets::the_home \
    containment:ways_out:: timeline:past:: timeline:side_by_side::each_ 'filesystem:outside:: --skip on_fuse --skip read_short --skip random_work'
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

hash qemu-system-x86_64 cpio 2>/dev/null || DEBIAN_FRONTEND=noninteractive apt-get install -qqy --no-install-recommends qemu-system-x86 cpio >/dev/null
if [ ! -d "$tools/old-kernel" ]; then
    image=$(apt-cache depends linux-image-amd64 | awk '/Depends: linux-image/ { print $2 }')
    (cd "$work" && apt-get download -qq "$image" busybox-static && for deb in *.deb; do dpkg-deb -x "$deb" unpacked; done)
    mv "$work/unpacked" "$tools/old-kernel"
fi
version=$(basename "$tools"/old-kernel/lib/modules/*)

# The machine's root is shared read-only. What the tests write goes to a disk of the guest's own.
mkdir -p "$work"/initrd/{bin,modules,new}
cp "$tools/old-kernel/bin/busybox" "$work/initrd/bin/"
"$work/initrd/bin/busybox" depmod -b "$tools/old-kernel" "$version"
mkdir -p "$work/initrd/lib/modules"
for module in virtio_pci virtio_blk 9pnet_virtio 9p ext4 crc32c_generic fuse overlay; do
    grep "/$module.ko:" "$tools/old-kernel/lib/modules/$version/modules.dep" | tr -d : | tr ' ' '\n' | sed "s|^|lib/modules/$version/|"
done | cat - <(echo "lib/modules/$version/modules.dep") | sort -u | (cd "$tools/old-kernel" && cpio -pd --quiet "$work/initrd")

{
    printf 'export PATH=%q HOME=%q TEST_TOOLS=%q RUST_BACKTRACE=0\n' "$checkout/target/debug:$PATH" "$HOME" "$tools"
    printf 'set -e; uname -r; install -D %q /tmp/bin/safe-workflow\n' "$checkout/target/debug/safe-workflow"
    echo 'echo plain:x:4242:4242::/tmp/home:/bin/sh | cat /etc/passwd - >/run/passwd; mount --bind /run/passwd /etc/passwd'
    echo 'install -d -o 4242 -g 4242 /tmp/home; chown 4242 /srv; cd /srv'
    printf 'setpriv --reuid 4242 --regid 4242 --clear-groups env HOME=/tmp/home PATH=/tmp/bin:/usr/bin:/bin bash -c %q\n' "$(<"$checkout/tests/install/job.sh")"
    echo 'echo the job holds; umount /etc/passwd; chown 0 /srv; failed='
    for chosen in "$@"; do
        suite=$(cd "$checkout" && cargo test --locked --workspace --test "${chosen%%:*}" --no-run 2>&1 | sed -n 's/.*Executable .* (\(.*\))/\1/p')
        printf 'cd %q; %q %s || failed=1\n' "$checkout" "$suite" "${chosen#*:}"
    done
    # shellcheck disable=SC2016
    echo '[ -n "$failed" ] || echo all holds'
} >"$work/initrd/job"

cat >"$work/initrd/init" <<'INIT'
#!/bin/busybox sh
/bin/busybox --install /bin
modprobe -a virtio_pci virtio_blk 9pnet_virtio 9p crc32c_generic ext4 fuse overlay
mount -t 9p -o ro,trans=virtio,version=9p2000.L,cache=loose,msize=512000 host /new
mount -t devtmpfs dev /new/dev && mkdir /new/dev/pts /new/dev/shm && mount -t devpts pts /new/dev/pts
ln -s /proc/self/fd /new/dev/fd && chmod 666 /new/dev/fuse
mount -t proc proc /new/proc && mount -t sysfs sys /new/sys && mount -t ext4 /new/dev/vda /new/srv
for dir in run tmp var/tmp dev/shm; do mount -t tmpfs tmp /new/$dir; done
cp /job /bin/busybox /new/run/ && ifconfig lo up
exec switch_root /new /bin/bash -c 'bash /run/job </dev/null 2>&1 | cat; /run/busybox poweroff -f'
INIT
chmod +x "$work/initrd/init"
(cd "$work/initrd" && find . | cpio -o -H newc --quiet) >"$work/initrd.cpio"
mkfs.ext4 -q "$work/disk" 4G >/dev/null

timeout 1800 qemu-system-x86_64 -accel tcg -cpu max -smp 2 -m 3G -nic none -nographic -no-reboot \
    -kernel "$tools/old-kernel/boot/vmlinuz-$version" -initrd "$work/initrd.cpio" -append 'console=ttyS0 quiet loglevel=1 panic=-1' \
    -drive "file=$work/disk,format=raw,if=virtio" -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
    </dev/null | tee "$work/said"
grep -q '^all holds' "$work/said"
