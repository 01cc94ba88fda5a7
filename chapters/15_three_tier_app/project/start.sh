#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
source common.sh
source triton.sh

start_triton 127.0.0.1 $((PORT + 2))
export APP_TRITON=127.0.0.1:$((PORT + 3)) APP_REPOSITORY=models APP_API_URL=http://127.0.0.1:$PORT
background uvicorn --factory three_tier.api:create_app --host "$BIND" --port "$PORT"
export STREAMLIT_SERVER_ADDRESS=$BIND STREAMLIT_SERVER_PORT=$((PORT + 1))
background python -P three_tier/page/run.py
wait -n
