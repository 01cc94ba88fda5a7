"""Keeps vLLM to the GPU kernels that need only a driver and a C compiler."""

from servinglab.machine.cuda import BLACKWELL, generation


def variables() -> dict[str, str]:
    chosen = {
        # FlashInfer and DeepGEMM compile with nvcc, which comes only with the CUDA toolkit.
        "VLLM_USE_FLASHINFER_SAMPLER": "0",
        "VLLM_ALLREDUCE_USE_FLASHINFER": "0",
        "VLLM_USE_DEEP_GEMM": "0",
        # The model runner needs pinned memory, which vLLM leaves off under WSL2.
        "VLLM_WSL2_ENABLE_PIN_MEMORY": "1",
    }
    if generation() >= BLACKWELL:
        # It accepts W8A8 there, and then fails in the first forward pass. Triton's kernel is next.
        chosen["VLLM_DISABLED_KERNELS"] = "CutlassInt8ScaledMMLinearKernel"
    return chosen


def attention_backend() -> str:
    """Name a backend only for a B200, where vLLM would take FlashInfer even with no nvcc."""
    return "TRITON_ATTN" if generation() == BLACKWELL else ""
