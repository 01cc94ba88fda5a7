"""Models in the local Hugging Face cache."""

import json

from servinglab.paths import model_cache

MODEL_FILES = ["*.json", "*.safetensors", "*.txt", "*.jinja", "*.model"]


def is_downloaded(model: str) -> bool:
    """Whether a server could load this model without asking the network."""
    folder = model_cache() / f"models--{model.replace('/', '--')}"
    try:
        snapshot = folder / "snapshots" / (folder / "refs/main").read_text().strip()
        index = snapshot / "model.safetensors.index.json"
        weights = ["model.safetensors"]
        if index.exists():
            weights = list(json.loads(index.read_bytes())["weight_map"].values())
    except (OSError, ValueError, KeyError):
        return False
    needed = {"config.json", "tokenizer.json", "tokenizer_config.json", *weights}
    return all((snapshot / name).exists() for name in needed)
