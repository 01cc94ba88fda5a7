"""Triton's dynamic batcher, and our load generator beside NVIDIA's."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from servinglab import examples
from servinglab.bench.pairing import Pair, all_answered
from servinglab.load.generator import run_load
from servinglab.load.statistics import summarize
from servinglab.models.export import export_onnx
from servinglab.models.repository import write_config
from servinglab.servers.triton import TritonServer, run_perf_analyzer, start_triton

USERS, SECONDS = 16, 4
WIDTHS = [784, 4096, 4096, 4096, 10]  # wide enough that reading its weights costs more than one row
CONFIG = f"""backend: "onnxruntime"
max_batch_size: {USERS}
input [ {{ name: "x", data_type: TYPE_FP32, dims: [ {WIDTHS[0]} ] }} ]
output [ {{ name: "scores", data_type: TYPE_FP32, dims: [ {WIDTHS[-1]} ] }} ]
instance_group [ {{ count: 1 }} ]
"""
BATCHERS = {"batched": "dynamic_batching { max_queue_delay_microseconds: 5000 }", "unbatched": ""}


@contextmanager
def triton_batching() -> Iterator[Pair]:
    with _server() as server:
        yield Pair({name: partial(_throughput, server, name) for name in BATCHERS}, _about(server))


@contextmanager
def perf_analyzer() -> Iterator[Pair]:
    def theirs() -> dict[str, float]:
        flags = f"-m batched -i grpc -a --concurrency-range {USERS} -p 1300 -s 999".split()
        report = run_perf_analyzer(["perf_analyzer", "-u", server.grpc_address, *flags])
        return {"requests_per_s": float(report["Inferences/Second"].iloc[0])}

    with _server() as server:
        ours = partial(_throughput, server, "batched")
        yield Pair({"run_load": ours, "perf_analyzer": theirs}, _about(server))


@contextmanager
def _server() -> Iterator[TritonServer]:
    with tempfile.TemporaryDirectory(prefix="servinglab-bench-") as scratch:
        model, example = examples.mlp(WIDTHS), {"x": np.ones((2, WIDTHS[0]), "float32")}
        for name, batcher in BATCHERS.items():
            export_onnx(model, example, Path(scratch, name, "1/model.onnx"))
            write_config(Path(scratch, name), CONFIG + batcher)
        command = ["tritonserver", "--model-repository", scratch]
        with start_triton(command, name="Triton benchmark", quiet=True) as server:
            for name in BATCHERS:  # A wrong answer can be very fast.
                server.compare(name, model, example)
            yield server


def _throughput(server: TritonServer, model: str) -> dict[str, float]:
    rows = [{"x": np.random.rand(1, WIDTHS[0]).astype("float32")} for _row in range(100)]
    target = server.endpoint(model)
    run_load(target, rows, concurrency=USERS, progress=False)
    with server.count_batches(model) as sizes:
        results = run_load(target, rows * 2000, concurrency=USERS, duration=SECONDS, progress=False)
    speed = float(summarize(all_answered(results))["requests_per_s"])
    return {"requests_per_s": speed, "mean_batch": len(results) / sizes.total()}


def _about(server: TritonServer) -> dict[str, object]:
    triton = "container" if server.in_container else "wheel"
    return {"model": f"MLP {WIDTHS}", "dtype": "float32", "users": USERS, "triton": triton}
