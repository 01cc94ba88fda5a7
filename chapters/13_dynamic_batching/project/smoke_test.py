"""Checks that Triton batches a crowd, and that batching changes no answer: smoke_test.py [URL]"""

from concurrent.futures import ThreadPoolExecutor

from http_calls import call, when_ready

MODEL = "/v2/models/wide"


def scores(_number: int) -> list[float]:
    row = {"name": "x", "shape": [1, 784], "datatype": "FP32", "data": [0.5] * 784}
    return call(f"{MODEL}/infer", {"inputs": [row]})["outputs"][0]["data"]


when_ready(f"{MODEL}/ready")
alone = scores(0)
assert len(alone) == 10, alone
with ThreadPoolExecutor(16) as users:
    for together in users.map(scores, range(160)):
        assert max(abs(a - b) for a, b in zip(alone, together, strict=True)) < 1e-4, together
[stats] = call(f"{MODEL}/stats")["model_stats"]
assert stats["execution_count"] < stats["inference_count"], "Nothing was batched."
print(f"ok: {stats['inference_count']} requests ran in {stats['execution_count']} batches")
