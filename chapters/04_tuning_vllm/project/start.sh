#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
source common.sh
source hardware.sh

# Flags that you give to this script come last, so they win.
background vllm serve "$MODEL" "${HARDWARE_FLAGS[@]}" --host "$BIND" --port "$PORT" "$@"
wait -n
