#!/usr/bin/env bash
# A login host and node1 to node3, each with its own network, processes and name, and a real sshd on each node.
#
#   unshare --net --pid --uts --mount --fork --kill-child --mount-proc cluster.sh FOLDER [slurm]
#
# Nothing here can reach the machine's own network, and all of it ends with this script.
set -euo pipefail
folder=$1 slurm=${2:-}
PATH=$PATH:/usr/sbin
cd "$folder"

retry() {
  for _ in {1..1200}; do "$@" &>/dev/null && return; sleep 0.1; done
  "$@"
}

if [[ -v NODE ]]; then
  hostname "node$NODE"
  ip link set lo up
  retry ip address add "10.77.0.$NODE/24" dev eth0
  ip link set eth0 up
  /usr/sbin/sshd -f "$folder/sshd_config"
  [[ -z $slurm ]] || slurmd
  while :; do sleep 1000; done
fi

hostname login
mount -t tmpfs -o mode=755 none /run
mkdir /run/sshd /run/munge
printf '127.0.0.1 localhost\n10.77.0.9 login\n10.77.0.1 node1\n10.77.0.2 node2\n10.77.0.3 node3\n' >hosts
mount --bind hosts /etc/hosts
ip link set lo up
ip link add switch type bridge
ip address add 10.77.0.9/24 dev switch
ip link set switch up

ssh-keygen -q -t ed25519 -N '' -f host_key
ssh-keygen -q -t ed25519 -N '' -f user_key
echo "node* $(<host_key.pub)" >known_hosts
cat >sshd_config <<END
HostKey $folder/host_key
AuthorizedKeysFile $folder/user_key.pub
PidFile none
StrictModes no
UsePAM no
SetEnv HOME=$folder
END
cat >ssh_config <<END
IdentityFile $folder/user_key
UserKnownHostsFile $folder/known_hosts
KexAlgorithms curve25519-sha256
END
mount --bind ssh_config /etc/ssh/ssh_config
# Many sites greet every login, commands included.
echo 'echo "Welcome to the cluster"' >.bashrc

if [[ -n $slurm ]]; then
  mkdir state tmp-node{1,2,3}
  mount -t tmpfs none /etc/slurm
  cat >/etc/slurm/slurm.conf <<END
ClusterName=test
SlurmctldHost=login
SlurmUser=root
StateSaveLocation=$folder/state
SlurmdSpoolDir=$folder/spool-%n
SlurmdPidFile=/run/slurmd-%n.pid
SlurmdLogFile=$folder/slurmd-%n.log
SlurmctldLogFile=$folder/slurmctld.log
TmpFS=$folder/tmp-%n
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SelectTypeParameters=CR_Core_Memory
DefMemPerCPU=100
SlurmdParameters=config_overrides
ReturnToService=2
GresTypes=gpu
NodeName=node[1-3] CPUs=2 RealMemory=400 Gres=gpu:2
PartitionName=all Nodes=ALL Default=YES State=UP
END
  # Slurm only needs a file for each GPU.
  touch gpu{0,1}
  echo "Name=gpu File=$folder/gpu[0-1]" >/etc/slurm/gres.conf
  mungekey --create --keyfile /run/munge/key
  munged --force --key-file /run/munge/key --log-file /run/munge/log --seed-file /run/munge/seed
  slurmctld
fi

for number in 1 2 3; do
  NODE=$number unshare --net --pid --uts --mount --fork --mount-proc "$0" "$@" &
  retry bash -c "! test /proc/$!/ns/net -ef /proc/1/ns/net"
  ip link add "port$number" type veth peer name eth0 netns $!
  ip link set "port$number" master switch up
done
for number in 1 2 3; do retry ssh "node$number" true; done
[[ -z $slurm ]] || retry bash -c '[[ $(sinfo --noheader --states idle --format %D) == 3 ]]'
echo ready
wait
