#!/bin/bash
# Mounts the guard over the working directory as root, and runs the command as the directory's owner.
#
#   [RULE FLAGS... --] [COMMAND...]
#
# An unmount uncovers the real directory, so every process of that user is killed first.
set -euo pipefail

refuse() {
    printf 'error: %s\nhint: %s\n' "$1" "$2" >&2
    exit 125
}

rules=()
if [[ ${1-} == -* ]]; then
    while [ $# -gt 0 ] && [ "$1" != -- ]; do
        rules+=("$1")
        shift
    done
    [ $# -eq 0 ] || shift
fi
[ $# -gt 0 ] || set -- bash

workspace=$(pwd -P)
uid=${AGENT_UID:-$(stat -c %u .)}
gid=${AGENT_GID:-$(stat -c %g .)}
cd /

check_container() {
    local missing=() held capability
    [ "$EUID" = 0 ] || refuse "only root can mount the guard" "Add --user 0. The command still runs unprivileged."
    ([ -c /dev/fuse ] && : <>/dev/fuse) 2>/dev/null || missing+=(--device /dev/fuse)
    held=0x$(sed -n 's/^CapEff:\s*//p' /proc/self/status)
    for capability in SYS_ADMIN=21 CHOWN=0 DAC_OVERRIDE=1 FOWNER=3 FSETID=4 KILL=5 SETGID=6 SETUID=7 SETFCAP=31; do
        ((held >> ${capability#*=} & 1)) || missing+=(--cap-add "${capability%=*}")
    done
    # The engines' own AppArmor profiles forbid every mount.
    if grep -qsE '^(docker|containers)-default.*enforce' /proc/self/attr/current; then
        missing+=(--security-opt apparmor=unconfined)
    fi
    [ ${#missing[@]} -eq 0 ] || refuse "this container may not run the guard" "Add these flags: ${missing[*]}"

    # That kill must not reach beyond this container. The number is that of the machine's own pid namespace.
    if [ $$ != 1 ] && [ "$PPID" != 1 ] || [ "$(readlink /proc/self/ns/pid)" = 'pid:[4026531836]' ]; then
        refuse "this is not the first process of its container" "Leave out --pid, and start this script with exec."
    fi
    if ! [[ $uid =~ ^[0-9]+$ && $gid =~ ^[0-9]+$ ]]; then
        refuse "AGENT_UID and AGENT_GID must be numbers" "Use the output of id -u and id -g."
    elif ((10#$uid == 0)); then
        refuse "the command would run as root, who owns $workspace, and could then unmount the guard" \
            "Mount a project that a plain user owns: --volume \"\$PWD:$workspace\". With rootless podman, add --userns=keep-id --user 0."
    fi
}

# Tools, and the guard's checks, look the user up to find their home.
add_user() {
    getent group "$gid" >/dev/null || echo "agent:x:$gid:" >>/etc/group
    if ! getent passwd "$uid" >/dev/null; then
        echo "agent:x:$uid:$gid::/home/agent:/bin/bash" >>/etc/passwd
        install -d -o "$uid" -g "$gid" /home/agent
    fi
    IFS=: read -r name _ _ _ _ home _ < <(getent passwd "$uid")
}

start_guard() {
    # In a session of its own, where Ctrl-C does not reach it.
    setsid safe-workflow -C "$workspace" mount --foreground --allow-other "${rules[@]}" >&2 &
    guard=$!
    until socket=$(findmnt -nr -t fuse.safe-workflow -o SOURCE -M "$workspace") && [ -S "$socket" ]; do
        kill -0 "$guard" 2>/dev/null || exit 125
        sleep 0.02
    done
}

check_container
add_user
start_guard

as_agent=(setpriv --reuid "$uid" --regid "$gid" --init-groups --inh-caps=-all --no-new-privs)
# bash would start a background command with no input, and deaf to SIGINT and SIGQUIT.
"${as_agent[@]}" env --default-signal=INT,QUIT --chdir="$workspace" \
    HOME="$home" USER="$name" LOGNAME="$name" SAFE_WORKFLOW_SOCKET="$socket" "$@" <&0 &
command=$!

for signal in HUP INT QUIT TERM USR1 USR2; do
    # shellcheck disable=SC2064 # expanded now, on purpose
    trap "kill -s $signal $command 2>/dev/null || true" "$signal"
done
# A terminal sends these to the command itself.
[ ! -t 0 ] || trap : INT QUIT

# A signal ends the wait too, with nothing ended.
while kill -0 "$command" 2>/dev/null && kill -0 "$guard" 2>/dev/null; do
    wait -n "$command" "$guard" || true
done
trap '' HUP INT QUIT TERM USR1 USR2
kill -0 "$guard" 2>/dev/null || echo "error: the guard ended, so the command is killed" >&2
"${as_agent[@]}" bash -c 'kill -KILL -1' 2>/dev/null || true

status=0
wait "$command" 2>/dev/null || status=$?
kill -TERM "$guard" 2>/dev/null || true
wait "$guard" 2>/dev/null || true
exit "$status"
