"""The sizes of a few well-known models, so that the planner's widget needs no download."""

from typing import Any

from servinglab.memory.families import SIZES


def shape(model_type: str, *sizes: int, **others: object) -> dict[str, Any]:
    """Make a config from the values of the fields in `SIZES`, and any others by name."""
    return {"model_type": model_type, **dict(zip(SIZES, sizes, strict=True)), **others}


_LATENT = {"kv_lora_rank": 512, "qk_rope_head_dim": 64, "qk_nope_head_dim": 128, "v_head_dim": 128}

SHAPES = {
    "Llama 3.2 1B": shape("llama", 16, 2048, 32, 8, 8192, 128256, 131072, tie_word_embeddings=True),
    "Llama 2 7B": shape("llama", 32, 4096, 32, 32, 11008, 32000, 4096),
    "Llama 3.1 8B": shape("llama", 32, 4096, 32, 8, 14336, 128256, 131072),
    "Llama 3.1 70B": shape("llama", 80, 8192, 64, 8, 28672, 128256, 131072),
    "Qwen3 30B-A3B": shape("qwen3_moe", 48, 2048, 32, 4, 6144, 151936, 40960, head_dim=128)
    | {"num_experts": 128, "num_experts_per_tok": 8, "moe_intermediate_size": 768},
    "DeepSeek V2 Lite": shape("deepseek_v2", 27, 2048, 16, 16, 10944, 102400, 163840, **_LATENT)
    | {"n_routed_experts": 64, "num_experts_per_tok": 6, "moe_intermediate_size": 1408}
    | {"n_shared_experts": 2, "first_k_dense_replace": 1},
}
