"""The load that the language-model benchmarks share, and vLLM as the workbook starts it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from servinglab.bench.pairing import all_answered
from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.statistics import summarize
from servinglab.load.workload import Request, Target, chat_requests
from servinglab.machine.cuda import generation
from servinglab.machine.probes import cpu_dtype
from servinglab.machine.profiles import profile
from servinglab.servers.vllm import VllmServer, start_vllm

MAX_MODEL_LEN = 2048
FIRST_WITH_BFLOAT16 = 8


def dtype() -> str:
    """On a GPU this is what vLLM chooses by itself, for a model that is stored as bfloat16."""
    if profile().name == "cpu":
        return cpu_dtype()
    return "float16" if 0 < generation() < FIRST_WITH_BFLOAT16 else "bfloat16"


def common_flags() -> list[str]:
    """What both sides get. On a GPU the cache leaves room for the other side's server."""
    flags = [profile().model, "--max-model-len", str(MAX_MODEL_LEN)]
    if profile().name == "gpu":
        return [*flags, "--gpu-memory-utilization", "0.4"]
    return [*flags, "--dtype", dtype(), "--kv-cache-memory-bytes", "512M"]


def our_vllm() -> VllmServer:
    return start_vllm(["vllm", "serve", *common_flags()], name="vLLM benchmark", quiet=True)


def about(users: int, requests: int) -> dict[str, Any]:
    load = {"users": users, "requests": requests, "output_tokens": profile().answer_tokens}
    return {"model": profile().model, "dtype": dtype(), **load}


def throughput(
    target: Target[Request],
    users: int,
    requests: int,
    make: Callable[..., Sequence[Request]] = chat_requests,
) -> dict[str, float]:
    """Each call makes new prompts, so none is in a prefix cache."""
    length = profile().answer_tokens
    fresh = make(requests + users, max_tokens=length)
    warmup = [replace(request, max_tokens=2) for request in fresh[: min(users, 10)]]
    results = run_load(target, fresh[users:], concurrency=users, warmup=warmup, progress=False)
    summary = summarize(all_answered(results))
    if results["output_tokens"].mean() < 0.98 * length:
        raise ServerError(_("Answers ended early, so the two sides did not do the same work."))
    return {key: float(summary[key]) for key in ("tokens_per_s", "latency_p99", "itl_p50")}
