"""Checks for lab 16. A query is judged by what Prometheus answers, and not by how it is written."""

import asyncio
import json
import time
import uuid
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import numpy as np

from servinglab.checks.outcome import Wrong, attempted, exercise
from servinglab.checks.serve_lab import run
from servinglab.checks.triton_lab import seconds
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.load.generator import run_load, run_load_async

from .stack import Stack, send_traffic, start
from .widgets import live_panel

__all__ = ["alert", "batch_size", "p99", "pressure", "start", "throughput", "watch"]

CROWD, BURST_SECONDS, OVERLOAD_SECONDS = 31, 2, 12  # The lab says 10, which leaves some slack.
MOST_PENDING = 19  # Rules are evaluated twice a second, so one more makes 10 s.


@exercise
def throughput(promql: str, stack: Stack) -> str:
    def rate(labels: str) -> str:
        return f"sum(rate(app_requests_total{{{labels}}}[5s]))"

    route, status = 'route="/classify/text"', 'status="200"'
    mistakes = {
        rate(route): _("That counts refused requests too. Select by `status`."),
        rate(status): _("That counts other routes too. Select by `route`."),
        rate(""): _("That counts every reply. Select by `route` and `status`."),
        f"sum(app_requests_total{{{route},{status}}})": _since_start(),
    }
    return _judge(stack, promql, rate(f"{route},{status}"), mistakes)


@exercise
def p99(promql: str, stack: Stack) -> str:
    buckets = 'app_request_seconds_bucket{route="/classify/text"}'
    mistakes = {
        f"histogram_quantile(0.99, {buckets})": _since_start(),
        f"histogram_quantile(99, rate({buckets}[5s]))": _("A quantile is between 0 and 1."),
        "histogram_quantile(0.99, sum by (le) (rate(app_request_seconds_bucket[5s])))": _(
            "That counts other routes too. Select by `route`."
        ),
    }
    return _judge(stack, promql, f"histogram_quantile(0.99, rate({buckets}[5s]))", mistakes)


@exercise
def batch_size(promql: str, stack: Stack) -> str:
    rows, runs = (f'nv_inference{kind}_count{{model="sentiment"}}' for kind in ("", "_exec"))
    # On a GPU a model can have a series with a `gpu_uuid`, beside one without.
    row_rate, run_rate = (f"sum(rate({counter}[5s]))" for counter in (rows, runs))
    mistakes = {
        f"sum({rows}) / sum({runs})": _since_start(),
        "sum(rate(nv_inference_count[5s])) / sum(rate(nv_inference_exec_count[5s]))": _(
            "That counts the other model too. Select by `model`."
        ),
        f"{run_rate} / {row_rate}": _("That is upside down: divide the rows by the executions."),
    }
    return _judge(stack, promql, f"{row_rate} / {run_rate}", mistakes)


@exercise
def pressure(queries: Any, stack: Stack) -> str:
    if not isinstance(attempted(queries), tuple | list) or len(queries) != 2:
        raise Wrong(_("Return two queries."))
    cache, preemptions = "vllm:kv_cache_usage_perc", "vllm:num_preemptions_total"
    share = {cache: _("Despite its name, that gauge goes from 0 to 1.")}
    totals = {
        preemptions: _since_start(),
        f"increase({preemptions}[5s])": _("That is the growth in 5 s. `rate` is per second."),
    }
    first = _judge(stack, queries[0], f"100 * {cache}", share)
    return f"{first}\n{_judge(stack, queries[1], f'rate({preemptions}[5s])', totals)}"


@exercise
def alert(rule: Any, stack: Stack) -> str:
    given = rule if isinstance(attempted(rule), dict) else {}
    if not all(isinstance(text, str) for text in (given.get("expr"), given.get("for", "0s"))):
        raise Wrong(_("Return a dict with the texts `expr` and `for`."))
    name = f"Overload{uuid.uuid4().hex[:8]}"  # Earlier tries are still in Prometheus's history.
    try:
        stack.use_rules(json.loads(json.dumps(given, default=str)) | {"alert": name})
    except ServerError as error:
        raise Wrong(str(error)) from error
    active = f'ALERTS{{alertname="{name}"}}'
    firing = f'ALERTS{{alertname="{name}", alertstate="firing"}}'

    def ever(series: str) -> bool:
        return not stack.prometheus.query(f"max_over_time({series}[10m])").empty

    def evaluations_pending() -> float:
        pending = f'ALERTS{{alertname="{name}", alertstate="pending"}}'
        counted = stack.prometheus.query(f"max(count_over_time({pending}[10m])) or vector(0)")
        return float(counted.iloc[0])

    target = stack.triton.endpoint("sleepy")
    steady = [seconds(0.02)] * 10_000
    run_load(target, steady, concurrency=5, duration=2)
    if ever(active):
        raise Wrong(_("Normal traffic already sets it off. Raise the threshold."))
    burst = [seconds(BURST_SECONDS), *[seconds(0)] * (CROWD - 1)]
    run_load(target, burst, arrivals=[0, *[0.1] * (CROWD - 1)])
    time.sleep(1.5)
    if ever(firing):
        raise Wrong(_("It fired for a short burst. Make `for` longer than the burst."))

    async def overload() -> None:
        load = run_load_async(
            target, steady, concurrency=CROWD, duration=OVERLOAD_SECONDS, progress=False
        )
        work = asyncio.ensure_future(load)
        while not (work.done() or await asyncio.to_thread(ever, firing)):
            await asyncio.sleep(0.2)
        work.cancel()

    before = evaluations_pending()
    run(overload())
    if evaluations_pending() - before > MOST_PENDING:
        raise Wrong(_("It was pending for 10 s or more. Make `for` shorter."))
    if not ever(firing):
        if ever(active):
            raise Wrong(_("It was pending, and never fired. Make `for` shorter."))
        raise Wrong(_("The overload did not set it off. Check the metric and the threshold."))
    try:
        stack.prometheus.wait_for(f"absent({active})", timeout=OVERLOAD_SECONDS)
    except ServerError:
        raise Wrong(
            _("It went on firing after the overload. Use the queue as it is now.")
        ) from None
    return _("It sat out the burst, fired under overload, and ended with it.")


def watch(stack: Stack, queries: Mapping[str, Any], cache_queries: Any) -> None:
    """Send the traffic again, under a live panel of those answers that Prometheus accepts."""
    pair = cache_queries if isinstance(cache_queries, tuple | list) else ()
    given = {**queries, **dict(zip(("cache_percent", "preemptions"), pair, strict=False))}
    accepted = {}
    for name, promql in given.items():
        with suppress(ServerError, BadInputError):  # Its own check has said why.
            stack.prometheus.query(promql)
            accepted[name] = promql
    if accepted:
        with live_panel(stack.prometheus, accepted):
            send_traffic(stack)


def _judge(stack: Stack, promql: Any, right: str, mistakes: Mapping[str, str]) -> str:
    def history(query: str) -> Any:
        return stack.prometheus.query_range(query, stack.began, stack.ended, step=0.5)

    def same(query: str) -> bool:
        other = history(query)
        return other.shape == found.shape and np.allclose(found, other, 1e-3, equal_nan=True)

    stack.prometheus.query("up")  # A stopped server is not the learner's mistake.
    try:
        found = history(attempted(promql))
    except (ServerError, BadInputError) as error:
        raise Wrong(_("Prometheus refused the query: {error}", error=error)) from error
    if found.shape[1] == 0:
        raise Wrong(_("It returns no series. Check the names and labels, and keep `le` in a sum."))
    if found.shape[1] > 1:
        names = "\n".join(found.columns[:4])
        raise Wrong(
            _("It returns several series. Select one, or `sum` them:\n{names}", names=names)
        )
    if same(right):
        return _("It peaked at {value:.3g}.", value=found.max().iloc[0])
    for query, hint in mistakes.items():
        if same(query):
            raise Wrong(hint)
    raise Wrong(
        _("The values differ from ours. Check the labels, the unit, and that any window is `[5s]`.")
    )


def _since_start() -> str:
    return _("That covers all the time since the server started. Take the `rate` of a counter.")
