"""Which series `metrics()` adds up. The names and types are those of vLLM and Triton."""

import pytest

from servinglab import BadInputError, VllmServer
from servinglab.sampling import Readings, Recording
from servinglab.servers.metrics import totals

PAGE = """\
# TYPE vllm:generation_tokens_total counter
vllm:generation_tokens_total{engine="0"} 10
vllm:generation_tokens_total{engine="1"} 20
# TYPE vllm:generation_tokens_created gauge
vllm:generation_tokens_created{engine="0"} 1.7e9
# TYPE vllm:num_requests_running gauge
vllm:num_requests_running{engine="0"} 2
vllm:num_requests_running{engine="1"} 3
# TYPE vllm:kv_cache_usage_perc gauge
vllm:kv_cache_usage_perc{model_name="m",engine="0"} 0.75
vllm:kv_cache_usage_perc{model_name="m",engine="1"} 0.5
# TYPE vllm:iteration_tokens_total histogram
vllm:iteration_tokens_total_bucket{engine="0",le="+Inf"} 4
vllm:iteration_tokens_total_count{engine="0"} 4
vllm:iteration_tokens_total_count{engine="1"} 5
# TYPE nv_inference_count counter
nv_inference_count{model="a_bucket{"} 1
nv_inference_count{model="b"} 2
# TYPE nv_inference_request_summary_us summary
nv_inference_request_summary_us_sum{model="a"} 700
nv_inference_request_summary_us_sum{model="b"} 100
nv_inference_request_summary_us{model="a",quantile="0.5"} 200
nv_inference_request_summary_us{model="a",quantile="0.99"} 300
# TYPE nv_inference_pending_request_count gauge
nv_inference_pending_request_count{model="a"} 1
nv_inference_pending_request_count{model="b"} 6
# TYPE nv_gpu_utilization gauge
nv_gpu_utilization{gpu_uuid="a"} 0.9
nv_gpu_utilization{gpu_uuid="b"} 0.8
# TYPE nv_cpu_utilization gauge
nv_cpu_utilization 0.25
# TYPE unheard_of gauge
unheard_of{shard="1"} 1
unheard_of{shard="2"} 2
untyped_seconds{quantile="0.5"} 3
"""


def test_counts_are_added_up_and_everything_else_keeps_its_labels():
    assert totals(PAGE) == {
        "vllm:generation_tokens_total": 30,
        "vllm:num_requests_running": 5,
        'vllm:kv_cache_usage_perc{engine="0",model_name="m"}': 0.75,
        'vllm:kv_cache_usage_perc{engine="1",model_name="m"}': 0.5,
        "vllm:iteration_tokens_total_count": 9,
        "nv_inference_count_total": 3,
        "nv_inference_request_summary_us_sum": 800,
        'nv_inference_request_summary_us{model="a",quantile="0.5"}': 200,
        'nv_inference_request_summary_us{model="a",quantile="0.99"}': 300,
        "nv_inference_pending_request_count": 7,
        'nv_gpu_utilization{gpu_uuid="a"}': 0.9,
        'nv_gpu_utilization{gpu_uuid="b"}': 0.8,
        "nv_cpu_utilization": 0.25,
        'unheard_of{shard="1"}': 1,
        'unheard_of{shard="2"}': 2,
        'untyped_seconds{quantile="0.5"}': 3,
    }


def test_a_share_with_one_series_keeps_its_plain_name():
    one_engine = "\n".join(line for line in PAGE.splitlines() if 'engine="1"' not in line)
    assert totals(one_engine)["vllm:kv_cache_usage_perc"] == 0.75


def test_asking_for_the_total_of_a_share_names_its_series(monkeypatch):
    server = VllmServer("http://127.0.0.1:9", "unused")
    monkeypatch.setattr(server, "_request", lambda *path, **options: PAGE)
    with server.watch() as recording:
        values = server.metrics()
    for ask in (values.__getitem__, recording.peak):
        with pytest.raises(BadInputError, match='engine="1"'):
            ask("vllm:kv_cache_usage_perc")
        with pytest.raises(KeyError):
            ask("absent")
    assert recording.peak('nv_gpu_utilization{gpu_uuid="b"}') == 0.8


def test_a_counter_that_appears_during_a_recording_began_at_zero():
    values = Readings()
    with Recording(values.copy, interval=60) as recording:
        values["http_requests_total"] = 3
    assert recording.increase("http_requests_total") == 3
