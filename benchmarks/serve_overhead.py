"""Our vLLM deployment against `vllm serve`, at 10 streaming users, in alternating rounds.

Run it in the workbook's environment: python benchmarks/serve_overhead.py [ROUNDS]
"""

import statistics
import sys
import uuid
from typing import Any

from servinglab import (
    Endpoint,
    Request,
    profile,
    run_load,
    start_ray,
    start_vllm,
    summarize,
    vllm_replica,
)
from servinglab.apps.vllm_chat import VllmChat

USERS = 10
MODEL = profile().model


def questions(count: int) -> list[Request]:
    texts = [f"{uuid.uuid4().hex[:8]}: tell me a story." for _each in range(count)]
    return [Request([{"role": "user", "content": t}], 2 * profile().answer_tokens) for t in texts]


def throughput(url: str) -> float:
    load = run_load(
        Endpoint(url, MODEL), questions(6 * USERS), concurrency=USERS, warmup=questions(USERS)
    )
    assert load["ok"].all(), load["error"].max()
    return float(summarize(load)["tokens_per_s"])


def direct() -> float:
    """Ray is not running meanwhile, so its idle work counts against Serve alone."""
    with start_vllm(f"vllm serve {MODEL} --max-model-len 2048", quiet=True) as server:
        return throughput(server.url)


def behind_serve() -> float:
    with start_ray("ray start --head --num-cpus 2", address="", quiet=True) as cluster:
        engine, actor = vllm_replica(MODEL)
        deployment: Any = VllmChat
        deployment = deployment.options(max_ongoing_requests=64, ray_actor_options=actor)
        cluster.run(deployment.bind(engine))
        return throughput(cluster.url)


if __name__ == "__main__":
    ratios = []
    for _round in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        alone, served = direct(), behind_serve()
        ratios.append(served / alone)
        print(f"direct {alone:.0f}, behind Serve {served:.0f} tokens/s: {ratios[-1]:.2f}")
    print(f"median {statistics.median(ratios):.2f}, from {min(ratios):.2f} to {max(ratios):.2f}")
