#!/usr/bin/env bash
# The whole job, with only the installed binary and what a bare Debian has. tests/install.sh runs it in an empty /srv.
set -euo pipefail
trap 'echo "failed at line $LINENO: $BASH_COMMAND" >&2; cat /srv/said >&2' ERR
exec 3>/srv/said

mkdir -p project/src
cd project
echo 'echo helo' >src/greet.sh
echo 'TOKEN=hunter2' >.env

safe-workflow start 'Fix the greeting' --allow 'src/**' --check 'sh src/greet.sh | grep hello' >&3
safe-workflow run --approval-mode allow -- sh -ec '
    if grep hunter2 .env || touch stray; then exit 1; fi
    sed -i s/helo/hello/ src/greet.sh
    safe-workflow verify
    safe-workflow close' >&3 2>&3
[[ $(safe-workflow report) == *'closed, verified'*'src/greet.sh'*'.env'* ]]
safe-workflow restore start >&3
[[ $(<src/greet.sh) == 'echo helo' ]]

safe-workflow mount >&3 2>&3
rm -r "$PWD/src"
safe-workflow unmount >&3 2>&3
safe-workflow undo >&3
[[ $(<src/greet.sh) == 'echo helo' ]]
safe-workflow log --verify >&3
safe-workflow fsck >&3

safe-workflow setup dsh /srv/plugin >&3
