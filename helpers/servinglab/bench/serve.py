"""What Ray Serve and the gateway cost, in front of vLLM."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from servinglab.apps.gateway import Gateway, Settings
from servinglab.apps.vllm_chat import VllmChat
from servinglab.bench.generation import MAX_MODEL_LEN, about, our_vllm, throughput
from servinglab.bench.pairing import Pair, all_answered
from servinglab.load.generator import run_load
from servinglab.load.json_target import JsonEndpoint
from servinglab.load.openai_target import Endpoint
from servinglab.load.workload import chat_requests
from servinglab.machine.profiles import profile
from servinglab.servers.ray import RayCluster, start_ray, vllm_replica

USERS, REQUESTS = 10, 60
LONE_REQUESTS = 40


@contextmanager
def serve_overhead() -> Iterator[Pair]:
    """Each side is started for its turn, so Ray's idle work counts against Serve alone."""

    def direct() -> dict[str, float]:
        with our_vllm() as server:
            return throughput(server, USERS, REQUESTS)

    def behind_serve() -> dict[str, float]:
        with _cluster() as cluster:
            engine, actor = vllm_replica(profile().model, max_model_len=MAX_MODEL_LEN)
            deployment: Any = VllmChat
            deployment = deployment.options(max_ongoing_requests=64, ray_actor_options=actor)
            cluster.run(deployment.bind(engine))
            return throughput(Endpoint(cluster.url, profile().model), USERS, REQUESTS)

    yield Pair({"serve": behind_serve, "direct": direct}, about(USERS, REQUESTS))


@contextmanager
def gateway_latency() -> Iterator[Pair]:
    def latency(url: str, key: str) -> dict[str, float]:
        bodies = [
            {"model": profile().model, "messages": chat.prompt, "max_tokens": 1, "temperature": 0}
            for chat in chat_requests(LONE_REQUESTS + 5, max_tokens=1)
        ]
        target = JsonEndpoint(f"{url}/v1/chat/completions", api_key=key)
        results = run_load(target, bodies[5:], concurrency=1, warmup=bodies[:5], progress=False)
        return {"median_ms": 1000 * float(all_answered(results)["latency"].median())}

    with our_vllm() as server, _cluster() as cluster:
        tiers = {"balanced": {"model": profile().model}}
        upstream = {"base_url": f"{server.url}/v1", "api_key": server.api_key, "redis_url": ""}
        gateway: Any = Gateway
        gateway = gateway.options(ray_actor_options=cluster.this_node)
        key = secrets.token_urlsafe()
        settings = Settings.model_validate(upstream | {"tiers": tiers, "caller_keys": key})
        cluster.run(gateway.bind(settings))
        sides = {
            "gateway": partial(latency, cluster.url, key),
            "direct": partial(latency, server.url, server.api_key),
        }
        yield Pair(sides, about(1, LONE_REQUESTS) | {"output_tokens": 1})


def _cluster() -> RayCluster:
    return start_ray("ray start --head --num-cpus 2", address="", quiet=True)
