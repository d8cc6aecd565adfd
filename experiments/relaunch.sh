#!/usr/bin/env bash
# Runs one command on every host of a preemptible Cloud TPU pod until it has finished.
#
#   experiments/relaunch.sh NAME ZONE 'COMMAND THAT CREATES THE POD' 'COMMAND FOR EVERY HOST'
#
# The second command installs the package and calls `sakiko run --pod` with a gs:// run folder.
set -u
name=$1 zone=$2 create=$3 command=$4
tpu() { gcloud compute tpus tpu-vm "$1" "$name" --zone "$zone" "${@:2}"; }

for _ in $(seq "${TRIES:-50}"); do
  if [[ $(tpu describe --format 'value(state)') != READY ]]; then
    tpu delete --quiet
    bash -c "$create" || { sleep "${PAUSE:-60}"; continue; }
  fi
  tpu ssh --worker all --command "$command" && exit 0
  sleep "${PAUSE:-60}"
  # A pod that is still there was not preempted: the run itself failed, and would again.
  [[ $(tpu describe --format 'value(state)') == READY ]] && exit 1
done
exit 1
