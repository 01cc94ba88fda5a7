# Sourced by start.sh: Triton from NVIDIA's wheel, on the CPU, with triton_backend.py as its
# `onnxruntime` backend. NVIDIA's container serves the same models/ with the native one.

# Takes the HTTP address, the first of three ports (HTTP, gRPC, metrics), and more flags.
start_triton() {
  # Through links, because Triton's Python backend cannot take a path with a space or Hangul in it.
  local env=$scratch/triton
  ln -s "${TRITON_ENV:-$PWD/envs/triton}" "$env"
  ln -s "$PWD/models" "$scratch/models"
  local wheel=$env/lib/python3.12/site-packages/pytriton/tritonserver
  local stub=triton_python_backend_stub backend=$wheel/backends/onnxruntime/model.py
  [[ -d $wheel ]] || { echo "Triton is not installed. Run ./install.sh" >&2; exit 1; }
  cp -n "$wheel/python_backend_stubs/3.12/$stub" "$wheel/backends/python/" || true
  cmp -s triton_backend.py "$backend" || install -D -m 644 triton_backend.py "$backend"
  # Left alone, Triton lets every user of the machine read the shared memory that holds requests.
  background env PATH="$env/bin:$PATH" LD_LIBRARY_PATH="$env/lib" PYTHONHOME="$env" PYTHONPATH= \
    CUDA_VISIBLE_DEVICES= OMP_NUM_THREADS="$(nproc)" \
    "$env/bin/python" -I -S triton_private.py \
    "$wheel/bin/tritonserver" --backend-directory "$wheel/backends" \
    --model-repository "$scratch/models" \
    --http-address "$1" --http-port "$2" --grpc-address "$1" --grpc-port $(($2 + 1)) \
    --metrics-address "$1" --metrics-port $(($2 + 2)) "${@:3}"
}
