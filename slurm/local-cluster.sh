#!/usr/bin/env bash
# A throw-away Slurm with two nodes, on loopback only. It needs Debian's slurm-wlm, and neither root nor systemd.
#
#   slurm/local-cluster.sh start DIR [--site] [EXTRA_LINE...]   # then: export SLURM_CONF=DIR/slurm.conf
#   slurm/local-cluster.sh stop DIR
#
# --site adds what real sites have: a node with two make-believe GPUs of the type a100, in the partitions gpu and secret
# (hidden); grace and grace-cancel, which give a preempted job 60 seconds; and short, which allows 10 minutes.
# Extra lines, such as MaxArraySize=4, are added to slurm.conf. The cluster has no authentication: any user of this
# machine can run jobs as you while it is up, so do not start it on a shared host.
set -euo pipefail
PATH="$PATH:/usr/sbin"

fail() { echo "error: $*" >&2; exit 2; }

running() {  # pid file: succeeds if it names a live Slurm daemon of this cluster
  local pid
  [[ -s $1 ]] && pid=$(<"$1") && tr '\0' '\n' <"/proc/$pid/cmdline" | grep -qxF "$SLURM_CONF"
} 2>/dev/null

free_ports() {
  python3 -c 'import socket; print(*(s.getsockname()[1] for s in [socket.create_server(("127.0.0.1", 0)) for _ in range(4)]))'
}

start() {
  command -v slurmctld >/dev/null || fail "slurmctld is missing; install Debian's slurm-wlm"
  [[ $dir =~ ^[[:alnum:]/._+-]+$ ]] || fail "slurm.conf cannot name $dir; use letters, digits and ._+- only"
  ! running "$dir/slurmctld.pid" || fail "a cluster is running in $dir already"
  # Slurm's daemons listen on the address of the host's name, wherever that leads.
  [[ $(getent ahostsv4 "$(hostname)" | awk 'NR == 1 { print $1 }') == 127.* ]] ||
    fail "the name $(hostname) does not resolve to loopback, so the cluster would be open to the network; add it to the 127.0.0.1 line of /etc/hosts"
  mkdir -p "$dir/state" "$dir/spool"
  local controller first second third user nodes=(n1 n2)
  read -r controller first second third < <(free_ports)
  user=$(id -un)
  cat >"$SLURM_CONF" <<CONF
ClusterName=local
SlurmctldHost=localhost
SlurmctldPort=$controller
SlurmUser=$user
SlurmdUser=$user
AuthType=auth/none
CredType=cred/none
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
StateSaveLocation=$dir/state
SlurmdSpoolDir=$dir/spool/%n
SlurmctldPidFile=$dir/slurmctld.pid
SlurmdPidFile=$dir/slurmd-%n.pid
SlurmctldLogFile=$dir/slurmctld.log
SlurmdLogFile=$dir/slurmd-%n.log
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
# A requeued job may start again after 6 seconds, not 121.
AuthInfo=cred_expire=5
KillWait=5
SchedulerParameters=batch_sched_delay=0,sched_interval=1
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
NodeName=n1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$first CPUs=2 RealMemory=64000
NodeName=n2 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$second CPUs=2 RealMemory=64000
PartitionName=main Nodes=n1,n2 Default=YES PriorityTier=1
PartitionName=urgent Nodes=n1,n2 PriorityTier=2 PreemptMode=OFF
CONF
  if [[ ${1-} == --site ]]; then
    shift
    nodes+=(g1)
    # Slurm hands out only GPUs that are device files.
    printf 'NodeName=g1 Name=gpu Type=a100 File=/dev/%s\n' null zero >"$dir/gres.conf"
    cat >>"$SLURM_CONF" <<CONF
GresTypes=gpu
NodeName=g1 NodeHostname=localhost NodeAddr=127.0.0.1 Port=$third CPUs=8 RealMemory=64000 Gres=gpu:a100:2
PartitionName=gpu Nodes=g1
PartitionName=secret Nodes=g1 Hidden=YES
PartitionName=grace Nodes=n1,n2 PriorityTier=1 GraceTime=60 PreemptMode=REQUEUE
PartitionName=grace-cancel Nodes=n1,n2 PriorityTier=1 GraceTime=60 PreemptMode=CANCEL
PartitionName=short Nodes=n1,n2 PriorityTier=1 MaxTime=10
CONF
  fi
  printf '%s\n' "$@" >>"$SLURM_CONF"
  slurmctld -c -f "$SLURM_CONF" </dev/null
  for node in "${nodes[@]}"; do slurmd -f "$SLURM_CONF" -N "$node" </dev/null; done
  for _ in {1..150}; do
    if [[ $(sinfo --noheader --Node --states=idle --format=%N 2>/dev/null | sort -u | wc -l) == "${#nodes[@]}" ]]; then
      echo "export SLURM_CONF=$SLURM_CONF"
      return
    fi
    sleep 0.2
  done
  stop
  fail "the nodes did not come up; see the logs in $dir"
}

stop() {
  if running "$dir/slurmctld.pid"; then
    squeue --all --noheader --format=%F | sort -u | xargs -r scancel --quiet || true
    for _ in {1..75}; do [[ -z $(squeue --all --noheader) ]] && break; sleep 0.2; done
  fi
  for file in "$dir"/slurm*.pid; do
    running "$file" && kill "$(<"$file")" || true
  done
  for file in "$dir"/slurm*.pid; do
    for _ in {1..50}; do running "$file" || break; sleep 0.1; done
  done
}

[[ $# -ge 2 && $1 =~ ^(start|stop)$ ]] || fail "usage: $0 start DIR [--site] [EXTRA_LINE...] | stop DIR"
dir=$(realpath -m "$2")
export SLURM_CONF="$dir/slurm.conf"
"$1" "${@:3}"
