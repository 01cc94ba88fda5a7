"""Small hardware measurements. Runs as a script, needs only PyTorch, and prints JSON."""

import json
import sys
from collections.abc import Callable
from functools import partial
from timeit import timeit

import torch


def best_seconds(work: Callable[[], object]) -> float:
    """The quickest run after a warm-up, since noise only ever adds time."""
    work()
    times: list[float] = []
    while len(times) < 3 or sum(times) < 0.5:
        times.append(timeit(work, number=1))
    return min(times)


def multiply(inputs: "torch.Tensor", layers: "list[torch.Tensor]") -> None:
    for weights in layers:
        torch.nn.functional.linear(inputs, weights)


def dtype_seconds() -> dict[str, float]:
    """Time a small model's matrix products at a batch of 32, in each data type."""
    seconds = {}
    for name in ("bfloat16", "float32"):
        dtype = getattr(torch, name)
        layers = [torch.randn(1536, 576).to(dtype) for _layer in range(48)]
        seconds[name] = best_seconds(partial(multiply, torch.randn(32, 576).to(dtype), layers))
    return seconds


def bytes_per_second() -> float:
    """Read a buffer that is larger than the processor's caches, as a decoding step does."""
    buffer = torch.ones(2**28, device="cuda" if torch.cuda.is_available() else "cpu")
    return float(buffer.nbytes / best_seconds(lambda: buffer.sum().item()))


if __name__ == "__main__":
    print(json.dumps({"dtype": dtype_seconds, "bandwidth": bytes_per_second}[sys.argv[1]]()))
