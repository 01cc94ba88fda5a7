"""One real server: how it runs, and whether our measurements agree with its own counters."""

import asyncio
import json
from pathlib import Path

import httpx
import pytest
from huggingface_hub import try_to_load_from_cache

from servinglab import (
    Endpoint,
    Request,
    ServerError,
    profile,
    run_load,
    start_vllm,
    summarize,
    synthetic_requests,
)
from servinglab.memory.kv import kv_bytes_per_token
from servinglab.memory.plan import plan_memory
from support import processes_of, thread_counts

KEY = "a-test-key"
CACHE_BYTES = 150_000_000
THREADS = {"OMP_NUM_THREADS": "01"}  # One thread, spelled as neither a profile nor a shell would.


@pytest.fixture(scope="module")
def server():
    flags = f"--max-model-len 512 --max-num-seqs 4 --dtype auto --api-key {KEY}"
    flags += f" --kv-cache-memory-bytes {CACHE_BYTES}"
    with start_vllm(f"vllm serve {profile().model} {flags}", env=THREADS) as running:
        yield running


def test_the_key_is_wanted_and_no_command_line_or_log_shows_it(server):
    guardian = processes_of(server)[0].parent()
    lines = [" ".join(process.cmdline()) for process in [guardian, *processes_of(server)]]
    assert KEY not in f"{lines} {server.log()} {server.environment}"
    assert httpx.get(f"{server.url}/v1/models").status_code == 401


@pytest.mark.parametrize("route", ["sleep", "pause", "collective_rpc", "v1/load_lora_adapter"])
def test_no_route_controls_the_engine(server, route):
    key = {"Authorization": f"Bearer {KEY}"}
    assert httpx.post(f"{server.url}/{route}", json={}, headers=key).status_code == 404


def test_the_users_thread_count_wins(server):
    assert thread_counts(server) == {server.environment["OMP_NUM_THREADS"]} == {"01"}


def test_every_socket_is_on_loopback(server):
    links = [link for process in processes_of(server) for link in process.net_connections()]
    addresses = {end.ip for link in links for end in (link.laddr, link.raddr) if end}
    assert addresses == {"127.0.0.1"}


@pytest.mark.skipif(profile().name != "cpu", reason="the cpu profile's tuning")
def test_the_cpu_server_is_two_processes_with_tcmalloc(server):
    maps = [Path(f"/proc/{process.pid}/maps").read_text() for process in processes_of(server)]
    assert ["libtcmalloc" in text for text in maps] == [True, True]


def test_our_arithmetic_gives_the_servers_cache(server):
    config = json.loads(Path(try_to_load_from_cache(profile().model, "config.json")).read_text())
    cache = server.cache()
    assert cache.blocks == CACHE_BYTES // (kv_bytes_per_token(config, 2) * cache.block_size)
    assert f"{cache.tokens:,} tokens" in server.log("KV cache size")


def test_the_planner_gives_the_servers_cache(server):
    cache, size = server.cache(), f"{CACHE_BYTES} bytes"
    exact = plan_memory(
        profile().model, kv_gib=size, max_model_len=512, block_size=cache.block_size
    )
    assert exact.kv_tokens == cache.tokens
    assert f"{exact.concurrency:.2f}x" in server.log("Maximum concurrency")
    assert (
        abs(plan_memory(profile().model, kv_gib=size).kv_tokens - cache.tokens) < cache.block_size
    )


def test_the_generator_counts_what_the_server_counts(server):
    requests = synthetic_requests(10, prompt_tokens=11, max_tokens=24)
    requests += synthetic_requests(2, max_tokens=600)
    with server.watch(0.02) as recording:
        results = run_load(server, requests, concurrency=8)
    good = results[results.ok]
    assert list(results.status) == [200] * 10 + [400] * 2
    assert "512" in results.error.iloc[-1]
    assert good.output_tokens.sum() == recording.increase("vllm:generation_tokens_total") == 240
    assert good.prompt_tokens.sum() == recording.increase("vllm:prompt_tokens_total") == 110
    assert recording.increase("vllm:prefix_cache_hits_total") == 0
    assert recording.peak("vllm:num_requests_running") == 4
    assert all(0 < len(gaps) <= 23 for gaps in good.itl)
    assert (good.ttft + good.itl.map(sum) <= good.latency).all()
    assert list(summarize(results)[["succeeded", "failed"]]) == [10, 2]


def test_chat_works_from_inside_a_running_event_loop(server):
    async def cell():
        chat = Request([{"role": "user", "content": "Say hello."}], max_tokens=6)
        return run_load(server, [chat], rate=5)

    reply = asyncio.run(cell()).iloc[0]
    assert (reply.ok, reply.output_tokens, reply.finish_reason) == (True, 6, "length")
    assert reply.text.strip()


def test_a_wrong_key_is_a_failed_request(server):
    results = run_load(Endpoint(f"{server.url}/v1/", server.model), [Request("Hi")], concurrency=1)
    assert (results.ok[0], results.status[0]) == (False, 401)


def test_a_server_given_by_url_is_used_and_left_running(server, monkeypatch):
    with pytest.raises(ServerError, match="VLLM_API_KEY"):
        start_vllm("", url=server.url)
    monkeypatch.setenv("VLLM_API_KEY", KEY)
    with start_vllm("", url=f"{server.url}/v1") as borrowed:
        assert (borrowed.model, borrowed.cache()) == (profile().model, server.cache())
    assert server.count_tokens("Hello") == 1


def test_a_stopped_server_says_how_to_bring_it_back(server):
    server.stop()
    with pytest.raises(ServerError, match="Run its start cell again"):
        run_load(server, [Request("Hi")], concurrency=1)
