"""The paced engine: vLLM's own scheduler, blocks, API and metrics, above a worker that waits."""

import httpx
import pandas as pd
import pytest

from servinglab import (
    BadInputError,
    plots,
    profile,
    run_load,
    start_paced_vllm,
    summarize,
    synthetic_requests,
)
from support import thread_counts

COMMAND = f"vllm serve {profile().model} --max-model-len 256"


@pytest.fixture(scope="module")
def server():
    small = "--block-size 32 --num-gpu-blocks-override 17 --max-num-batched-tokens 64"
    flags = f"{small} --max-num-seqs 16 --enable-prompt-tokens-details"
    with start_paced_vllm(f"{COMMAND} {flags}", step_ms=2, env={"OMP_NUM_THREADS": 3}) as started:
        yield started


@pytest.mark.slow
def test_preempted_and_chunked_requests_all_get_the_same_whole_answer(server):
    requests = synthetic_requests(16, prompt_tokens=90, max_tokens=120)
    with server.watch() as recording:
        results = run_load(server, requests, concurrency=16)
    assert list(results.output_tokens) == [120] * 16
    [text] = set(results.text)
    assert text.startswith(" These words come from a paced engine")
    assert recording.increase("vllm:num_preemptions_total") > 0
    assert recording.increase("vllm:generation_tokens_total") == 16 * 120


@pytest.mark.slow
def test_the_users_thread_count_wins(server):
    assert thread_counts(server) == {"3"}


@pytest.mark.slow
def test_a_prefix_is_reused_and_a_long_prompt_is_read_in_steps(server):
    twice = synthetic_requests(1, prompt_tokens=200, max_tokens=1) * 2
    assert list(run_load(server, twice, concurrency=1).cached_tokens) == [0, 192]


@pytest.mark.slow
@pytest.mark.parametrize(
    "fields",
    [
        {"logprobs": 0},
        {"prompt_logprobs": 1},
        {"use_beam_search": True, "n": 2},
        {"structured_outputs": {"regex": "a+"}},
        {"response_format": {"type": "json_object"}},
    ],
)
def test_a_request_that_needs_a_model_is_refused_with_the_reason(server, fields):
    body = {"model": server.model, "prompt": "Hello there", "max_tokens": 4}
    reply = httpx.post(f"{server.url}/v1/completions", json=body | fields, timeout=120)
    assert (reply.status_code, "runs no model" in reply.text) == (400, True), reply.text
    assert run_load(server, synthetic_requests(2), concurrency=2).ok.all()


@pytest.mark.slow
def test_its_figures_are_labelled_wherever_they_go(server, capsys):
    with server.watch() as recording:
        results = run_load(server, synthetic_requests(2), concurrency=2)
    assert results.paced.all() and summarize(results).paced == server.metrics()["paced"] == 1
    capsys.readouterr()
    plots.timeline({"one": results.drop(columns="paced")})
    plots.lines({"one": recording.frame["vllm:num_requests_running"]}, "running")
    plots.panels(pd.DataFrame({1: summarize(results)}).T[["tokens_per_s", "paced"]], "speed")
    plots.panels(pd.DataFrame({"other": [1.0]}), "speed")
    shown = capsys.readouterr().out.splitlines()
    assert ["Paced engine" in line for line in shown] == [True, True, True, False]
    assert "Bar charts for tokens_per_s." in shown[2]


@pytest.mark.parametrize(
    ("flags", "pace", "said"),
    [
        ("", {"step_ms": -1}, "step_ms"),
        ("", {"token_ms": float("nan")}, "token_ms"),
        ("", {"step_ms": "4"}, "step_ms"),
        ("--enable_lora", {}, "--enable-lora"),
        ("", {"step_ms": True}, "step_ms"),
        ("--speculative-config.method ngram", {}, "--speculative-config"),
        ("-tp=2", {}, "-tp"),
    ],
)
def test_what_cannot_be_paced_is_refused(flags, pace, said):
    with pytest.raises(BadInputError, match=said):
        start_paced_vllm(f"{COMMAND} {flags}", **pace)
