"""Measures the choices behind the cpu profile. See docs/contributor/measurements.md."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import partial

import pandas as pd

from servinglab import VllmServer, profile, run_load, start_vllm, summarize, synthetic_requests
from servinglab.machine.report import one_line
from servinglab.servers.launch import Command
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.vllm.server import launch_vllm
from servinglab.servers.vllm.settings import ServeCommand, variables

ROUNDS = 3
MODEL = profile().model
COMMAND = f"vllm serve {MODEL} --max-model-len 2048"
AVX2_ONLY = {
    "ATEN_CPU_CAPABILITY": "avx2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
}


def ours(dtype: str, *, quick_start: bool = True, avx2: bool = False) -> VllmServer:
    env = AVX2_ONLY if avx2 else {}
    return start_vllm(f"{COMMAND} --dtype {dtype}", env=env, quick_start=quick_start, quiet=True)


def untuned() -> VllmServer:
    """vLLM's defaults, apart from the cache size, eager mode, loopback and telemetry."""
    given = ServeCommand(f"{COMMAND} --enforce-eager --kv-cache-memory-bytes 512M".split())
    private = variables("gpu", offline=True, eager=True, one_worker=False)

    def command(port: int) -> Command:
        return Command([*given.words, "--host", LOOPBACK, "--port", str(port)])

    return launch_vllm("vLLM", given, command, private, quiet=True, timeout=900)


def measure(start: Callable[[], AbstractContextManager[VllmServer]]) -> dict[str, float]:
    with start() as server:
        row = {"start_s": server.startup_seconds}
        for users in (1, 50):
            warmup = synthetic_requests(users, prompt_tokens=4, max_tokens=4)
            requests = synthetic_requests(max(users, 3))
            results = run_load(server, requests, concurrency=users, warmup=warmup)
            row[f"tokens_per_s_at_{users}"] = summarize(results)["tokens_per_s"]
    return row


if __name__ == "__main__":
    setups: dict[str, Callable[[], VllmServer]] = {
        "untuned": untuned,
        "bfloat16": partial(ours, "bfloat16"),
        "bfloat16, quick_start=False": partial(ours, "bfloat16", quick_start=False),
        "float32": partial(ours, "float32"),
        "bfloat16, AVX2 only": partial(ours, "bfloat16", avx2=True),
        "float32, AVX2 only": partial(ours, "float32", avx2=True),
    }
    rows = [
        {"setup": name, **measure(start)}
        for _round in range(ROUNDS)
        for name, start in setups.items()
    ]
    print(one_line())
    table = pd.DataFrame(rows).groupby("setup", sort=False).agg(["median", "min", "max"])
    print(table.round(1).to_string())
