"""The servers of lab 16, and the traffic that its queries are about."""

import asyncio
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from servinglab.checks.serve_lab import run
from servinglab.checks.triton_lab import deploy_sleepy, folder_of, seconds, start_empty
from servinglab.load.generator import run_load, run_load_async
from servinglab.load.workload import synthetic_requests
from servinglab.paths import write_whole
from servinglab.pretrained import pretrained_repository
from servinglab.servers.app import App, start_app
from servinglab.servers.prometheus import Prometheus, start_prometheus
from servinglab.servers.triton import TritonServer
from servinglab.servers.vllm import VllmServer, start_vllm

SMALL_CACHE = "--max-model-len 512 --block-size 32 --num-gpu-blocks-override 24"


@dataclass
class Stack:
    triton: TritonServer
    app: App
    vllm: VllmServer
    prometheus: Prometheus
    rules: Path = field(repr=False)
    began: float = 0
    busy: float = 0
    ended: float = 0

    def stop(self) -> None:
        for server in (self.prometheus, self.vllm, self.app, self.triton):
            server.stop()

    def use_rules(self, *rules: dict[str, Any]) -> None:
        write_whole(self.rules, yaml.safe_dump({"groups": [{"name": "lab", "rules": rules}]}))
        self.prometheus.reload()


def start(model: str) -> Stack:
    """Start the four servers, and give Prometheus some traffic to remember."""
    triton = start_empty()
    repository = pretrained_repository(folder_of(triton, "sentiment").parent, "sentiment")
    triton.load("sentiment")
    deploy_sleepy(triton, "sleepy", "max_batch_size: 1")
    app = start_app({"APP_TRITON": triton.grpc_address, "APP_REPOSITORY": repository}, quiet=True)
    vllm = start_vllm(["vllm", "serve", model, *SMALL_CACHE.split()], quiet=True)
    jobs = {"triton": triton.metrics_address, "api": app.url, "vllm": vllm.url}
    config = {
        "global": {"scrape_interval": "500ms", "evaluation_interval": "500ms"},
        "rule_files": ["rules.yml"],
        "scrape_configs": [
            {"job_name": job, "static_configs": [{"targets": [url.removeprefix("http://")]}]}
            for job, url in jobs.items()
        ],
    }
    # Triton ignores plain files there, and the folder is removed with the server.
    write_whole(repository / "prometheus.yml", yaml.safe_dump(config))
    write_whole(repository / "rules.yml", "groups: []")
    prometheus = start_prometheus(["prometheus", f"--config.file={repository}/prometheus.yml"])
    stack = Stack(triton, app, vllm, prometheus, repository / "rules.yml")
    prometheus.wait_for("sum(up) == 3")
    stack.began = time.time()
    stack.busy = send_traffic(stack)
    stack.ended = time.time() - 1  # Later samples may still be on their way.
    return stack


def send_traffic(stack: Stack) -> float:
    """Load the text model, and then vLLM. Returns a moment at which the first was busy."""
    texts = [{"text": "A fine day."}] * 3 + [{"text": ""}]
    target = stack.app.endpoint("/classify/text")

    async def users(count: int, duration: float) -> None:
        load = run_load_async(
            target, texts * 25_000, concurrency=count, duration=duration, progress=False
        )
        work = asyncio.ensure_future(load)
        while not (await asyncio.wait([work], timeout=0.1))[0]:
            # Another route and another model, so that a query must select its own.
            await asyncio.to_thread(stack.app.client.get, "/history")
            await asyncio.to_thread(stack.triton.infer, "sleepy", seconds(0))
        work.result()

    run(users(2, 2))
    run(users(32, 3))
    busy = time.time() - 1
    answers = synthetic_requests(2000, prompt_tokens=40, max_tokens=48)
    run_load(stack.vllm, answers, concurrency=12, duration=2)
    time.sleep(2)
    return busy
