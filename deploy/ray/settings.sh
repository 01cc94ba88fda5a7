# What head.sh and worker.sh share. They need `ray` on the PATH, in the same version everywhere.

# Whoever can reach a cluster can run code in it. Make one token with `openssl rand -hex 32`.
: "${RAY_AUTH_TOKEN:?Set RAY_AUTH_TOKEN to the same secret on every machine}"
export RAY_AUTH_MODE=token

# The first is not enough: a head would still post once, to say that statistics are off.
export RAY_USAGE_STATS_ENABLED=0 RAY_USAGE_STATS_REPORT_URL=

# Without this file in HOME, Ray asks cloud metadata addresses which provider it runs on.
export XDG_CACHE_HOME="${XDG_CACHE_HOME:-$HOME/.cache}"
export HOME="$XDG_CACHE_HOME/ray-home"
mkdir -p "$HOME"
echo 'provider: {type: local}' > "$HOME/ray_bootstrap_config.yaml"

# Ray counts the CPUs and GPUs unless it is told. The object store's size is in bytes.
resources=(--object-store-memory "${OBJECT_STORE_BYTES:-1000000000}")
[[ -z ${NUM_CPUS:-} ]] || resources+=(--num-cpus "$NUM_CPUS")
[[ -z ${NUM_GPUS:-} ]] || resources+=(--num-gpus "$NUM_GPUS")
