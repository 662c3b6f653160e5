#!/bin/bash
# Usage: two-hosts.sh COMMAND...
#
# Runs a command on the first of two hosts, 10.77.0.1 and 10.77.0.2, which are made of namespaces.
# They have no names and no files, and go with the command, as does every process in them.
# The veth links admin and fast join the hosts. The interface astray leads nowhere.
#
# Inside, this script stands in for rsh: two-hosts.sh 10.77.0.2 COMMAND...
set -eu

# Each library tells hosts apart by another of these.
host=(--net --uts --ipc --pid --mount)

furnish() {
    mount -t proc proc /proc
    mount -t sysfs sysfs /sys
    mount -t tmpfs shm /dev/shm
    hostname "10.77.0.$1"
    ip -batch - <<END
link add astray type veth peer name nowhere
address add 10.77.0.$1/24 dev admin
address add 10.78.0.$1/24 dev fast
address add 10.79.0.$1/24 dev astray
$(printf 'link set %s up\n' lo admin fast astray nowhere)
END
}

await_links() {
    until (($(ip link | grep -c "state UP") == 4)); do sleep 0.02; done
}

case $1 in
10.77.0.2)
    exec nsenter "${host[@]}" --target "$SECOND_HOST" sh -c "${*:2}"
    ;;
--as-second)
    furnish 2
    await_links
    ;;
--as-first)
    mount -t proc proc /proc
    tell_number='cd -P /proc/self && basename "$PWD" && exec sleep infinity'
    read -r SECOND_HOST < <(unshare "${host[@]}" --fork sh -c "$tell_number")
    export SECOND_HOST TMPDIR=/dev/shm
    for link in admin fast; do ip link add $link type veth peer name $link netns "$SECOND_HOST"; done
    furnish 1
    nsenter "${host[@]}" --target "$SECOND_HOST" "$(realpath "$0")" --as-second
    await_links
    "${@:2}"
    ;;
*)
    exec unshare "${host[@]}" --fork --kill-child "$0" --as-first "$@"
    ;;
esac
