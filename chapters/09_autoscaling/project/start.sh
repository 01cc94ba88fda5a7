#!/usr/bin/env bash
set -euo pipefail
cd "$(dirname "$0")"
source common.sh
source ray.sh

serve_on_new_head
