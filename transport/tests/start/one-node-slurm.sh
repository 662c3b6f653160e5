#!/bin/sh
# Usage: unshare --net --pid --fork --kill-child --mount-proc sh one-node-slurm.sh DIRECTORY COMMAND...
#
# Runs COMMAND beside a Slurm of one node. The namespaces keep the daemons, which check no
# credentials, out of everyone else's reach, and end them with COMMAND.
set -eu
directory=$1
shift
[ $$ = 1 ] || { echo "run this in namespaces of its own" >&2; exit 2; }
PATH=$PATH:/usr/sbin
command -v slurmctld slurmd srun >/dev/null ||
    { echo "install Slurm (Debian: slurmctld, slurmd, slurm-client)" >&2; exit 2; }

ip link set lo up
# Slurm resolves no name, not even 127.0.0.1, on a host that has no other address.
ip address add 10.79.0.1/32 dev lo

# The root of a user namespace may not change its groups, and Slurm insists on trying.
if grep -qx deny /proc/self/setgroups; then
    echo 'int setgroups() { return 0; } int initgroups() { return 0; }' |
        cc -shared -fPIC -x c -o "$directory/groups.so" -
    export LD_PRELOAD="$directory/groups.so"
fi

export SLURM_CONF="$directory/slurm.conf"
cat >"$SLURM_CONF" <<CONF
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthType=auth/none
CredType=cred/none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
MailProg=/bin/true
TmpFS=$directory
StateSaveLocation=$directory
SlurmdSpoolDir=$directory
SlurmctldPidFile=$directory/slurmctld.pid
SlurmdPidFile=$directory/slurmd.pid
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=16
PartitionName=all Nodes=localhost Default=YES
CONF
slurmctld -D >"$directory/slurmctld.log" 2>&1 &
slurmd -D -N localhost >"$directory/slurmd.log" 2>&1 &
timeout 60 sh -c 'until sinfo -h -o %t | grep -qx idle; do sleep 0.2; done' ||
    { cat "$directory"/*.log >&2; exit 1; }
"$@"
