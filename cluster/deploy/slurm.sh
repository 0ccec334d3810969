#!/usr/bin/env bash
# Starts Ray on the allocation, and runs one retainrl command on it. With retainrl's environment active:
#   sbatch slurm.sh train mine.yaml out=/shared/runs/first
# Shortly before the time limit the run saves, and the job goes back into the queue to resume.
# To save and stop for good: scancel --batch --signal=TERM JOB
#SBATCH --job-name=retainrl
#SBATCH --nodes=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --mem=0
#SBATCH --time=24:00:00
#SBATCH --signal=B:USR1@900
#SBATCH --requeue
#SBATCH --open-mode=append
set -euo pipefail

if (($# == 0)); then
  echo "Give a retainrl command, as in: sbatch slurm.sh train mine.yaml out=/shared/runs/first" >&2
  exit 2
fi

# Other users can reach these nodes. The token is this job's alone, and is on no command line or disk.
RAY_AUTH_TOKEN=$(python -I -c 'import secrets; print(secrets.token_hex(32))')
export RAY_AUTH_TOKEN RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0 VLLM_NO_USAGE_STATS=1
export RAY_TMPDIR=${RAY_TMPDIR:-/tmp/retainrl-$SLURM_JOB_ID}
# A node's name in Slurm need not be one that Ray can resolve.
head=$SLURMD_NODENAME port=${RAY_PORT:-6379}
address=$(python -I -c 'import ray; print(ray.util.get_node_ip_address())'):$port
steps=() driver="" signalled=""

# shellcheck disable=SC2317 # called by the traps
save_and_end() {
  # A second signal would interrupt the save.
  if [[ -z $signalled && -n $driver ]]; then kill -TERM "$driver" 2>/dev/null || true; fi
  signalled=$1
}
trap 'save_and_end USR1' USR1
trap 'save_and_end TERM' TERM
trap 'kill -TERM "${steps[@]}" 2>/dev/null || true; wait' EXIT

# Ray starts in / so that a rewards.py in the job's folder hides nothing from its workers.
start_ray() {
  local nodes=$1 where=$2
  shift 2
  srun --overlap --chdir=/ --export=ALL --nodes="$nodes" --ntasks="$nodes" --ntasks-per-node=1 \
    --cpus-per-task="$SLURM_CPUS_ON_NODE" "$where" ray start --block "$@" &
  steps+=($!)
}

wait_for_nodes() {
  timeout 600 python -I - "$address" "$1" <<'PYTHON' || { echo "Ray's nodes did not start." >&2; exit 1; }
import socket, sys, time
import ray

address, wanted = sys.argv[1], int(sys.argv[2])
host, port = address.rsplit(":", 1)
while socket.socket().connect_ex((host, int(port))):
    time.sleep(1)
ray.init(address, logging_level="error")
while sum(node["Alive"] for node in ray.nodes()) < wanted:
    time.sleep(1)
PYTHON
}

start_ray 1 --nodelist="$head" --head --port="$port" --include-dashboard=false
wait_for_nodes 1
if ((SLURM_JOB_NUM_NODES > 1)); then
  start_ray $((SLURM_JOB_NUM_NODES - 1)) --exclude="$head" --address="$address"
  wait_for_nodes "$SLURM_JOB_NUM_NODES"
fi

status=143
if [[ -z $signalled ]]; then
  RAY_ADDRESS=$address retainrl "$@" &
  driver=$!
  # A signal ends `wait` early, while the run is still saving.
  while kill -0 "$driver" 2>/dev/null; do wait "$driver" || true; done
  wait "$driver" && status=0 || status=$?
fi

if [[ $signalled == USR1 ]] && ((status != 0)); then
  scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
