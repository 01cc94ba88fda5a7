#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
source common.sh
source triton.sh

start_triton "$BIND" "$PORT" "$@"
wait -n
