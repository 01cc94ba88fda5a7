"""Whether our load generator can be trusted: beside vLLM's own, and at ten times the size."""

import json
import secrets
import tempfile
import time
import tracemalloc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from servinglab.bench.generation import about, our_vllm, throughput
from servinglab.bench.pairing import Pair, all_answered
from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.workload import synthetic_requests
from servinglab.machine.profiles import profile
from servinglab.servers.commands import run_command
from servinglab.servers.vllm import VllmServer
from servinglab.servers.vllm.settings import private_variables

USERS, REQUESTS, PROMPT_TOKENS = 50, 100, 32
SHORT = 4  # tokens in and out, when the number of requests is what matters


@contextmanager
def load_generator() -> Iterator[Pair]:
    with our_vllm() as server:
        make = partial(synthetic_requests, prompt_tokens=PROMPT_TOKENS)
        ours = partial(throughput, server, USERS, REQUESTS, make)
        ours()  # Warms the server for both.
        sides = {"run_load": ours, "vllm_bench": partial(_vllm_bench, server)}
        yield Pair(sides, about(USERS, REQUESTS))


@contextmanager
def generator_scaling() -> Iterator[Pair]:
    def cost(count: int) -> dict[str, float]:
        tracemalloc.start()
        began = time.process_time()
        try:
            requests = synthetic_requests(count, prompt_tokens=SHORT, max_tokens=SHORT)
            all_answered(run_load(server, requests, concurrency=USERS, progress=False))
            peak = tracemalloc.get_traced_memory()[1]
            return {"cpu_seconds": time.process_time() - began, "peak_mib": peak / 2**20}
        finally:
            tracemalloc.stop()

    with our_vllm() as server:
        cost(USERS)
        sides = {str(count): partial(cost, count) for count in (10 * REQUESTS, REQUESTS)}
        yield Pair(sides, about(USERS, REQUESTS) | {"output_tokens": SHORT})


def _vllm_bench(server: VllmServer) -> dict[str, float]:
    environment = private_variables(offline=True)
    environment |= {"OPENAI_API_KEY": server.api_key, "NO_PROXY": "127.0.0.1"}
    with tempfile.TemporaryDirectory(prefix="servinglab-bench-") as scratch:
        report = Path(scratch, "report.json")
        flags = {
            "base-url": server.url,
            "model": server.model,
            "dataset-name": "random",
            "random-input-len": PROMPT_TOKENS,
            "random-output-len": profile().answer_tokens,
            "num-prompts": REQUESTS,
            "max-concurrency": USERS,
            "temperature": 0,
            "seed": secrets.randbelow(2**31),  # Its fixed seed would hit the prefix cache.
            "result-filename": report,
        }
        command = ["vllm", "bench", "serve", "--ignore-eos", "--save-result", "--disable-tqdm"]
        run_command([*command, *(f"--{k}={v}" for k, v in flags.items())], env=environment)
        result = json.loads(report.read_bytes())
    if result["completed"] != REQUESTS:
        raise ServerError(_("The server refused a request: {error}", error="vllm bench serve"))
    return {"tokens_per_s": result["output_throughput"]}
