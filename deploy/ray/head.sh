#!/usr/bin/env bash
# Runs a head until Ctrl+C. Ray listens on every interface, so use a private network.
set -euo pipefail
address=${1:?Usage: head.sh THIS_MACHINES_IP [FLAGS FOR RAY START]}
source "$(dirname "$0")/settings.sh"
exec ray start --block --head --node-ip-address "$address" --port "${RAY_PORT:-6379}" \
  --dashboard-host 127.0.0.1 "${resources[@]}" "${@:2}"
