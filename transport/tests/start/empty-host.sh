#!/bin/sh
# Usage: unshare --net --pid --fork --kill-child --mount-proc sh empty-host.sh DIRECTORY COMMAND...
#
# Runs COMMAND on a host that has no sockets and no temporary files, and whose outer interface
# leads nowhere.
set -eu
export TMPDIR="$1"
shift
[ $$ = 1 ] || { echo "run this in namespaces of its own" >&2; exit 2; }

mount -t tmpfs tmpfs /dev/shm
ip link add outer type veth peer name nowhere
ip address add 10.80.0.1/24 dev outer
for name in lo outer nowhere; do ip link set $name up; done
ip route add default dev outer
"$@"
