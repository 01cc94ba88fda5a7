"""What to serve on a GPU: the largest of a family that the card holds, and its flags."""

from dataclasses import dataclass
from typing import Any

from servinglab.display import show
from servinglab.i18n import _
from servinglab.machine.gpu import skip_card
from servinglab.machine.nvidia import visible_gpus
from servinglab.memory.cards import USABLE_SHARE
from servinglab.memory.plan import plan_memory
from servinglab.memory.shapes import shape

SHARE, LENGTH = 0.85, 4096
FEWEST_USERS = 4

# The lesson spells these out for the learner, and a test keeps the two the same.
FLAGS = f"--gpu-memory-utilization {SHARE} --max-model-len {LENGTH}"


@dataclass(frozen=True)
class LargeModel:
    id: str
    config: dict[str, Any]  # The fields of its config.json that decide memory.

    @property
    def checkpoints(self) -> dict[str, str]:
        return {"BF16": self.id, "GPTQ": f"{self.id}-GPTQ-Int4", "AWQ": f"{self.id}-AWQ"}

    def fits(self, gpu: str | float | None) -> bool:
        """Whether the 16-bit checkpoint leaves cache for a few users, with `FLAGS`."""
        plan = plan_memory(self.config, gpu=gpu, max_model_len=LENGTH)
        if plan.card is None:
            return False
        forgone = plan.card.usable_bytes * (1 - SHARE / USABLE_SHARE)
        return (plan.kv_bytes or 0) - forgone >= FEWEST_USERS * LENGTH * plan.kv_bytes_per_token


def _qwen(size: str, *sizes: int, tied: bool = True) -> LargeModel:
    config = shape("qwen2", *sizes, tie_word_embeddings=tied)
    return LargeModel(f"Qwen/Qwen2.5-{size}-Instruct", config)


# Largest first. The 3B model is left out, as its licence is not Apache 2.0 like these.
LARGE_MODELS = (
    _qwen("7B", 28, 3584, 28, 4, 18944, 152064, 32768, tied=False),
    _qwen("1.5B", 28, 1536, 12, 2, 8960, 151936, 32768),
    _qwen("0.5B", 24, 896, 14, 2, 4864, 151936, 32768),
)


def large_model(gpu: str | float | None = None) -> LargeModel:
    """Return the largest Qwen2.5 that fits the card `gpu` at 16 bits, or else the smallest.

    The default card is this machine's. The result has `id`, `config` and `checkpoints`.
    """
    return next((model for model in LARGE_MODELS if model.fits(gpu)), LARGE_MODELS[-1])


def needs_two_gpus() -> bool:
    """Return whether there are two GPUs or more. If not, show that the step is skipped."""
    if len(visible_gpus()) >= 2:
        return True
    show(lambda: skip_card(_("Skipped: this step needs two NVIDIA GPUs."), "two gpus"))
    return False
