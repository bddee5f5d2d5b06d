#!/usr/bin/env bash
# Starts a one-node Slurm on loopback, checks that the demo gives one table with --jobs 1, --jobs 2 and
# --slurm, and stops it. On the way it requeues a job in mid-training, attaches to the live jobs, lets a
# job run out of time, and cancels one. It installs as root, so give it a clone of its own.
#   sudo apt-get install slurm-wlm munge; sudo scripts/check_slurm.sh [options of `repro run`]
set -euo pipefail
# shellcheck source=scripts/environment.sh
source "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/environment.sh"
[ "$(id -u)" = 0 ] || fail "slurmd must run as root."
prepare slurm

work=$(mktemp -d)
chmod 755 "$work"
export SLURM_CONF=$work/slurm.conf REPRO_CACHE=$work/cache OMP_NUM_THREADS=1
stop() {
    scancel --me 2>/dev/null || true
    sleep 3
    jobs -p | xargs -r kill 2>/dev/null || true
    wait
    rm -rf "$work"
}
trap stop EXIT

cat >"$SLURM_CONF" <<CONF
ClusterName=check
SlurmctldHost=$(hostname -s)(127.0.0.1)
SlurmctldPort=16817
SlurmdPort=16818
CommunicationParameters=NoCtldInAddrAny,NoInAddrAny
AuthInfo=socket=$work/munge.socket,cred_expire=20
StateSaveLocation=$work/state
SlurmdSpoolDir=$work/spool
SlurmctldPidFile=$work/slurmctld.pid
SlurmdPidFile=$work/slurmd.pid
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
SchedulerParameters=sched_interval=2
MpiDefault=none
MailProg=/bin/true
KillWait=1
NodeName=node NodeAddr=127.0.0.1 NodeHostname=localhost CPUs=2
PartitionName=main Nodes=node Default=YES State=UP
CONF
mkdir "$work/state" "$work/spool"
(umask 077 && head -c 1024 /dev/urandom >"$work/munge.key")
munged --foreground --key-file="$work/munge.key" --socket="$work/munge.socket" \
    --pid-file="$work/munge.pid" --seed-file="$work/munge.seed" >"$work/daemons.txt" 2>&1 &
sleep 1
slurmctld -D >>"$work/daemons.txt" 2>&1 &
slurmd -D -N node >>"$work/daemons.txt" 2>&1 &

wait_for() {
    for _ in $(seq 3000); do
        eval "$1" 2>/dev/null && return
        sleep 0.1
    done
    tail -n 20 "$work"/*.txt >&2
    fail "gave up waiting for: $1"
}
demo=("$python" -P -m repro run demo --device cpu "$@")
wait_for 'sinfo --noheader --format=%t | grep -q idle'

"${demo[@]}" --out "$work/slurm" --slurm partition=main time=30 >/dev/null 2>"$work/first.txt" &
first=$!
wait_for "grep -q '\"epoch\": 2' '$work/slurm/artificial-tokens-demo/rows/en+jp/seed-0/epochs.jsonl'"
victim=$(squeue --noheader --format='%i %j' | awk '/ repro-en\+jp-/ { print $1 }')
scontrol requeue "$victim"
kill "$first"
wait "$first" || true
"${demo[@]}" --out "$work/slurm" --slurm partition=main time=30 >/dev/null 2>"$work/second.txt" || fail "$(cat "$work/second.txt")"
grep "attached to Slurm job $victim" "$work/second.txt"
grep "resuming after epoch" "$work/slurm/artificial-tokens-demo/workers/${victim}_0_log.out"
[ "$(cat "$work/first.txt" "$work/second.txt" | grep -c 'submitted Slurm job')" = 13 ] ||
    fail "2 extractions and 11 models should be 13 jobs."

for count in 1 2; do
    REPRO_CACHE=$work/cache-$count "${demo[@]}" --out "$work/jobs-$count" --jobs "$count" >/dev/null 2>"$work/jobs.txt"
    for recipe in artificial-tokens-demo cycle-attn-demo; do
        cmp "$work/slurm/$recipe/table1.json" "$work/jobs-$count/$recipe/table1.json"
    done
done
echo "The tables of --slurm, --jobs 1 and --jobs 2 are identical."

# Far more epochs than fit into the time limit, so the English model must be requeued on any machine.
"$python" -P -m repro run cycle-attn-demo --device cpu --rows dual-attn --set train.epochs=10000 \
    --set train.patience=0 --out "$work/endless" --slurm time=3 >/dev/null 2>"$work/endless.txt" &
endless=$!
wait_for "grep -q 'this job is timed-out' '$work'/endless/*/workers/*_log.out"
wait_for "grep 'resuming after epoch' '$work'/endless/*/workers/*_log.out"
grep -q dual-attn <(squeue --noheader --states=PENDING --format=%j) || fail "the requeue dropped the waiting row."
scancel "$(squeue --noheader --format='%i %j' | awk '/ repro-english-/ { print $1 }')"
wait "$endless" || status=$?
[ "${status:-0}" = 1 ] || fail "a cancelled job should give exit status 1: $(cat "$work/endless.txt")"
grep "english, seed 0 failed: its log is" "$work/endless.txt"
echo "A job that runs out of time resumes, and one that is cancelled names its log."
