"""What a model's weights and KV cache cost, for ordinary multi-head and grouped attention."""

from collections.abc import Mapping
from typing import Any

WEIGHT_BYTES = {"FP32": 4.0, "FP16": 2.0, "INT8": 1.0, "INT4": 0.5}


def kv_bytes_per_token(config: Mapping[str, Any], value_bytes: int) -> int:
    """One key and one value, for every KV head of every layer."""
    heads = config["num_attention_heads"]
    kv_heads = config.get("num_key_value_heads") or heads
    head_size = config.get("head_dim") or config["hidden_size"] // heads
    return int(2 * config["num_hidden_layers"] * kv_heads * head_size * value_bytes)


def users_that_fit(budget: float, weights: float, bytes_per_token: float, tokens: int) -> int:
    return max(0, int((budget - weights) // (bytes_per_token * tokens)))
