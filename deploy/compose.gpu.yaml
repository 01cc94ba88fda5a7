# Gives Triton a GPU: docker compose -f compose.yaml -f compose.gpu.yaml up
services:
  triton:
    # Triton makes `count` instances on each card that it sees. Under WSL2 Docker can pass only all
    # cards, so one is chosen inside the container, by its index or its UUID.
    environment:
      CUDA_VISIBLE_DEVICES: ${TRITON_GPU:-0}
      CUDA_DEVICE_ORDER: PCI_BUS_ID  # the numbers that `nvidia-smi` shows
    deploy:
      resources:
        reservations:
          devices: [{driver: nvidia, count: all, capabilities: [gpu]}]
