#!/usr/bin/env bash
# Trains with a rank for each GPU, and requeues itself until the run is finished.
#
#   sbatch --nodes=2 tools/slurm/train.sbatch build/starmoe star_182m out=/shared/runs/star
#
#SBATCH --job-name=starmoe
#SBATCH --ntasks-per-node=8
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=4
#SBATCH --time=04:00:00
#SBATCH --signal=USR1@300
#SBATCH --requeue
#SBATCH --open-mode=append
set -uo pipefail

# Slurm sends USR1 to the ranks five minutes before the time is up. They finish their step and save.
srun "$1" train "${@:2}"
status=$?

# 128 plus USR1, or plus ALRM for train.time_limit_minutes. TERM is not among them: it is also how
# scancel ends a job, and a preempted job is requeued by Slurm itself.
if [[ $status -eq $((128 + $(kill -l USR1))) || $status -eq $((128 + $(kill -l ALRM))) ]]; then
  exec scontrol requeue "$SLURM_JOB_ID"
fi
exit "$status"
