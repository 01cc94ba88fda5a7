"""Checks for lab 11."""

from collections.abc import Callable
from typing import Any

import httpx
from redis.asyncio import Redis

from servinglab.checks import serve_lab
from servinglab.checks.outcome import Wrong, call, compare, exercise, number
from servinglab.checks.serve_lab import against_upstream, awaited, question
from servinglab.i18n import _
from servinglab.servers.faults import FaultProxy
from servinglab.servers.ray_cluster import RayCluster
from servinglab.servers.redis import RedisServer
from servinglab.servers.vllm import VllmServer

MOST_ATTEMPTS, MOST_CALLS, LONGEST_DEADLINE = 4, 6, 20


@exercise
def pause(function: Callable[..., float]) -> str:
    for attempt, header in ((0, None), (3, None), (8, None), (0, "5"), (4, "1")):
        answer = number(call(function, attempt, header))
        backoff = min(0.1 * 2**attempt, 2)
        mistakes = {
            0.1 * (attempt + 1): _("That grows by a step each time. Double it."),
            0.1 * 2**attempt: _("Without a cap the waits soon reach minutes."),
        }
        if header:
            mistakes[backoff] = mistakes[2] = _("`Retry-After` is a minimum, even above the cap.")
            mistakes[float(header)] = _("Wait for the longer of the two.")
        otherwise = _(
            "You gave {answer:g} for attempt {attempt}, with the header {header}.",
            answer=answer,
            attempt=attempt,
            header=header,
        )
        compare(answer, max(backoff, float(header or 0)), mistakes, otherwise)
    return _("In production, also shorten the backoff at random, so that clients spread out.")


@exercise
def post(function: Callable[..., Any], proxy: FaultProxy, server: VllmServer) -> str:
    def through(**fault: Any) -> tuple[int, Any]:
        proxy.reset()
        proxy.inject(**fault)
        reply = against_upstream(proxy, server, lambda c: awaited(function, c, question()))
        if not isinstance(reply, httpx.Response):
            raise Wrong(_("Return the response itself, not {kind}.", kind=type(reply).__name__))
        return reply.status_code, proxy.calls()

    for status in (503, 429, 500, 502, 504):
        if through(status=status)[0] != 200:
            raise Wrong(_("A {status} came once, and you gave up.", status=status))
    if (count := len(through(status=400, times=9)[1])) != 1:
        raise Wrong(_("A 400 was sent {count} times. It cannot succeed.", count=count))
    if (count := len(through(status=503, times=9)[1])) != MOST_ATTEMPTS:
        raise Wrong(_("The upstream stayed down, and got {count} calls and not four.", count=count))
    # A slow machine only lengthens this gap, so a right answer cannot fail.
    if through(status=429, retry_after=1)[1]["seconds"].max() < 0.99:
        raise Wrong(_("You came back sooner than `Retry-After` allowed."))
    return _("The proxy counted every attempt, and none too many.")


@exercise
def cached(
    function: Callable[..., Any], proxy: FaultProxy, server: VllmServer, redis: RedisServer
) -> str:
    async def scenario(client: httpx.AsyncClient) -> bool:
        async with Redis.from_url(redis.url) as store:
            await store.flushdb()

            async def ask(body: dict[str, Any]) -> tuple[Any, bool]:
                before = len(proxy.calls())
                answer = await awaited(function, client, store, body)
                return answer, len(proxy.calls()) == before

            first, _hit = await ask(question())
            again, hit = await ask(question())
            if not (hit and await store.dbsize()):
                raise Wrong(_("The same request reached the upstream twice. Keep it in Redis."))
            if not isinstance(first, dict) or again != first:
                raise Wrong(_("A hit must give the same dictionary as the miss did."))
            for other in (
                question("Name a fruit."),
                question(max_tokens=2),
                question(model="large"),
            ):
                if (await ask(other))[1]:
                    raise Wrong(_("A different request got this answer. Put all of it in the key."))
            proxy.inject(status=500)
            await ask(question("Name a city."))
            if (await ask(question("Name a city.")))[1]:
                raise Wrong(_("You kept a failure, so it will outlast the outage."))
            if min([await store.ttl(key) for key in await store.keys()]) < 0:
                raise Wrong(_("An entry never expires. Give it a lifetime."))
        return True

    proxy.reset()
    against_upstream(proxy, server, scenario)
    return _("Repeats came from Redis, and nothing else did.")


@exercise
def bad_day(
    function: Callable[[], Any], cluster: RayCluster, proxy: FaultProxy, server: VllmServer
) -> str:
    app, settings = serve_lab.gateway(cluster, proxy, server, serve_lab.keywords(function))
    if settings.deadline_s > LONGEST_DEADLINE:
        raise Wrong(_("Your deadline is {seconds:g} s.", seconds=settings.deadline_s))
    if settings.timeout_s >= settings.deadline_s:
        raise Wrong(_("One attempt that hangs would use up the whole deadline."))
    with serve_lab.deployed(cluster, app):
        for model in ("medium", "large"):
            proxy.reset()
            proxy.inject(model="large", delay=3600, times=None)
            proxy.inject(model="medium", status=503, times=None)
            proxy.inject(model="small", status=503, times=2)
            url = serve_lab.url_of(cluster, "/chat")
            reply = httpx.post(
                url,
                json=question(model=model),
                headers=serve_lab.AS_CALLER,
                timeout=60,
                trust_env=False,
            )
            calls = proxy.calls()
            proxy.reset()
            seen = ", ".join(calls["model"] + " " + calls["outcome"])
            if reply.is_error:
                raise Wrong(
                    _(
                        "`{model}` ended in a {status}. The upstream saw: {calls}",
                        model=model,
                        status=reply.status_code,
                        calls=seen,
                    )
                )
            if len(calls) > MOST_CALLS:
                raise Wrong(_("That took too many calls: {calls}", calls=seen))
    return _("Two models were down, and both callers got an answer.")
