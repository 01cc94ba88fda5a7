#!/usr/bin/env bash
# Joins this machine to a head until Ctrl+C. Start the head first.
set -euo pipefail
address=${2:?Usage: worker.sh HEAD_IP THIS_MACHINES_IP [FLAGS FOR RAY START]}
source "$(dirname "$0")/settings.sh"
exec ray start --block --address "$1:${RAY_PORT:-6379}" --node-ip-address "$address" \
  "${resources[@]}" "${@:3}"
