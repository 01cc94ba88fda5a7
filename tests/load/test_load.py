"""The generator's pacing and statistics, and faults that a real server will not make on cue."""

import asyncio
import json
import math
import statistics
import time
from contextlib import asynccontextmanager

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from servinglab import (
    BadInputError,
    Endpoint,
    Request,
    run_load,
    run_load_async,
    summarize,
    synthetic_requests,
)
from servinglab.load.generator import poisson_arrivals
from servinglab.load.statistics import Timing, results_table
from servinglab.load.workload import Reply
from support import free_port


class Gate:
    """A target that answers only once `needed` requests are in flight together."""

    def __init__(self, needed):
        self.needed, self.in_flight, self.peak, self.seen = needed, 0, 0, []

    @asynccontextmanager
    async def connect(self):
        yield self.send

    async def send(self, request, reply):
        self.seen.append(request)
        self.in_flight += 1
        self.peak = max(self.peak, self.in_flight)
        try:
            await asyncio.sleep(0)
            while self.peak < self.needed:
                await asyncio.sleep(0.001)
        finally:
            self.in_flight -= 1


def test_concurrency_is_held_and_warmup_is_not_recorded():
    gate = Gate(5)
    results = run_load(gate, range(20), concurrency=5, warmup=["warm"] * 5, timeout=30)
    assert gate.peak == 5
    assert gate.seen == ["warm"] * 5 + list(range(20))
    assert list(results.ok) == [True] * 20


def test_a_rate_keeps_sending_while_nothing_is_answered():
    results = run_load(Gate(30), range(30), rate=500, seed=3, timeout=30)
    assert results.ok.all()
    assert list(results.start) == pytest.approx(poisson_arrivals(30, 500, seed=3), abs=1e-6)


def test_arrivals_have_the_asked_rate():
    assert 20_000 / poisson_arrivals(20_000, 40, seed=1)[-1] == pytest.approx(40, rel=0.03)


def test_rows_keep_the_given_order():
    requests = [Request("", name=name) for name in "abc"]
    gate = Gate(1)
    assert list(run_load(gate, requests, arrivals=[0.02, 0, 0.01]).name) == list("abc")
    assert [request.name for request in gate.seen] == list("bca")


def test_cancelling_drops_the_requests_in_flight():
    async def cancel_midway(gate):
        load = asyncio.create_task(run_load_async(gate, range(9), concurrency=3))
        while gate.in_flight < 3:
            await asyncio.sleep(0.001)
        load.cancel()
        with pytest.raises(asyncio.CancelledError):
            await load

    asyncio.run(cancel_midway(gate := Gate(99)))
    assert (gate.in_flight, len(gate.seen)) == (0, 3)


def event(**fields):
    return f"data: {json.dumps(fields)}\n\n".encode()


TOKEN = event(choices=[{"text": "가", "finish_reason": None}])
LAST = event(choices=[{"text": "나", "finish_reason": "length"}])


def against(handler, count=1, **options):
    async def run():
        app = web.Application()
        app.router.add_post("/v1/completions", handler)
        runner = web.AppRunner(app, handler_cancellation=True)
        await runner.setup()
        await web.TCPSite(runner, "127.0.0.1", port := free_port(), backlog=512).start()
        try:
            target = Endpoint(f"http://127.0.0.1:{port}", "m")
            return await run_load_async(
                target, [Request("x")] * count, concurrency=count, **options
            )
        finally:
            await runner.cleanup()

    return asyncio.run(run())


def streaming(*parts, then_hang=False):
    async def handler(request):
        response = web.StreamResponse()
        await response.prepare(request)
        for part in parts:
            await response.write(part)
            await asyncio.sleep(0.001)
        await asyncio.sleep(600 * then_hang)
        return response

    return handler


@pytest.mark.parametrize(
    ("handler", "error"),
    [
        (streaming(TOKEN), "ended before the answer"),
        (streaming(TOKEN, event(error={"message": "engine died"})), "engine died"),
        (streaming(TOKEN, event(choices=[{"text": "", "finish_reason": "abort"}])), "abort"),
        (streaming(TOKEN, b"data: {broken\n\n"), "JSONDecodeError"),
        (streaming(TOKEN, then_hang=True), "no complete answer"),
    ],
)
def test_a_stream_that_breaks_after_status_200_is_a_failure(handler, error):
    row = against(handler, timeout=2).iloc[0]
    assert (row.ok, row.status, row.text) == (False, 200, "가")
    assert error in row.error


def test_events_may_be_split_anywhere():
    whole = b": keep-alive\r\n\r\n" + TOKEN.replace(b"\n", b"\r\n") + LAST + b"data: [DONE]\n\n"
    row = against(streaming(*(whole[at : at + 7] for at in range(0, len(whole), 7)))).iloc[0]
    assert (row.ok, row.text, row.output_tokens, len(row.itl)) == (True, "가나", 2, 1)


def test_more_than_a_hundred_connections_are_open_at_once():
    everyone = asyncio.Barrier(150)

    async def handler(request):
        await everyone.wait()
        return web.Response(body=LAST)

    assert against(handler, count=150, timeout=30).ok.all()


def test_with_no_server_everything_fails_and_the_summary_says_so():
    target = Endpoint(f"http://127.0.0.1:{free_port()}", "m")
    summary = summarize(run_load(target, [Request("x")] * 3, concurrency=2))
    assert list(summary[["succeeded", "failed", "tokens_per_s"]]) == [0, 3, 0]
    assert math.isnan(summary.latency_p99)


def test_failures_add_to_the_time_and_to_nothing_else():
    began = time.perf_counter()
    good = Reply(200, token_times=[began + 1, began + 1.5, began + 3], output_tokens=3)
    bad = Reply(200, "cut", token_times=[began + 0.1, began + 9], output_tokens=2)
    timings = [Timing("", began, began + 4, good), Timing("", began, began + 10, bad)]
    summary = summarize(results_table(timings, began))
    expected = {"failed": 1, "requests_per_s": 0.1, "tokens_per_s": 0.3, "latency_max": 4}
    expected |= {"ttft_p50": 1, "itl_p50": 1, "itl_max": 1.5}
    assert dict(summary[list(expected)]) == pytest.approx(expected)


@given(st.lists(st.floats(0.001, 1000), min_size=2, max_size=120))
def test_percentiles_agree_with_the_standard_library(latencies):
    summary = summarize(results_table([Timing("", 0, end, Reply()) for end in latencies], 0))
    cuts = statistics.quantiles(latencies, n=100, method="inclusive")
    for point in (50, 95, 99):
        assert summary[f"latency_p{point}"] == pytest.approx(cuts[point - 1])


def test_synthetic_prompts_repeat_only_with_a_seed():
    assert synthetic_requests(2, seed=1) == synthetic_requests(2, seed=1)
    assert synthetic_requests(2) != synthetic_requests(2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"concurrency": 1, "rate": 1}, "exactly one"),
        ({"concurrency": 0}, "concurrency"),
        ({"concurrency": 2.5}, "whole number"),
        ({"concurrency": 10_001}, "1 to 10000"),
        ({"rate": math.nan}, "rate"),
        ({"rate": "5"}, "rate"),
        ({"arrivals": ["0", "1"]}, "zero or later"),
        ({"arrivals": [0]}, "for each request"),
        ({"arrivals": [0, -1]}, "zero or later"),
        ({"concurrency": 1, "warmup": 3}, "lists of requests"),
    ],
)
def test_a_bad_pace_is_refused(options, message):
    with pytest.raises(BadInputError, match=message):
        run_load(Gate(1), [1, 2], **options)


def test_after_the_duration_no_more_requests_are_sent():
    class Slow(Gate):
        async def send(self, request, reply):
            await asyncio.sleep(0.05)

    assert len(run_load(Slow(1), range(100), concurrency=3, duration=0.01)) == 3
    assert len(run_load(Gate(1), range(3), arrivals=[0, 0.01, 999], duration=1)) == 2
    with pytest.raises(BadInputError, match="duration"):
        run_load(Gate(1), [0], arrivals=[2], duration=1)
