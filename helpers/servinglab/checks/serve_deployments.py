"""Checks for lab 06."""

import json
from collections.abc import Callable
from typing import Any

import httpx
from ray import serve

from servinglab.apps.sleepy_service import Sleepy
from servinglab.checks.observe import all_succeeded
from servinglab.checks.outcome import Wrong, call, compare, exercise, number
from servinglab.checks.serve_lab import (
    NAME,
    awaited,
    counts_of,
    deployed,
    in_force,
    keywords,
    run,
    url_of,
    wait_until_running,
    with_options,
)
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.json_target import JsonEndpoint
from servinglab.servers.ray_cluster import RayCluster

BURST, LEAST_REPLICAS, MOST_CPUS = 60, 3, 2


@exercise
def replicas_that_fit(function: Callable[..., int]) -> str:
    cases = [
        ([(7, 4), (7, 4), (7, 4)], 4, 1),
        ([(16, 1), (4, 4)], 2, 1),
        ([(8, 1), (3, 2)], 2, 0.5),
    ]
    for sizes, cpus, gpus in cases:
        nodes = [{"cpus": has_cpus, "gpus": has_gpus} for has_cpus, has_gpus in sizes]
        answer = number(call(function, nodes, cpus, gpus))
        all_cpus, all_gpus = map(sum, zip(*sizes, strict=True))
        mistakes: dict[float, str] = {
            sum(has // cpus for has, _gpus in sizes): _("A replica needs its GPUs too."),
            sum(has // gpus for _cpus, has in sizes): _("A replica needs its CPUs too."),
            min(all_cpus // cpus, all_gpus // gpus): _(
                "A replica cannot span nodes. Count for each node, and then add up."
            ),
        }
        right = sum(min(has[0] // cpus, has[1] // gpus) for has in sizes)
        otherwise = _(
            "You gave {answer:g}. On each node the scarcer resource decides, rounded down.",
            answer=answer,
        )
        compare(answer, right, mistakes, otherwise)
    return _("What is left over on a node is wasted, so choose sizes that divide evenly.")


@exercise
def health_app(function: Callable[[], Any], cluster: RayCluster) -> str:
    app = call(function)
    if not isinstance(app, serve.Application):
        raise Wrong(_("Give an application, which is what `.bind()` returns."))
    with deployed(cluster, app, wait=False):
        settings = in_force(cluster)
        if (settings.get("num_replicas"), settings["ray_actor_options"]["num_cpus"]) != (2, 0.5):
            raise Wrong(_("Ask for two replicas, and reserve half a CPU for each."))
        wait_until_running(cluster)
        known = set(cluster.replicas(NAME)["replica"])
        reply = httpx.get(url_of(cluster, "/health"), timeout=30, trust_env=False)
    if reply.status_code != 200:
        raise Wrong(
            _(
                "`GET /health` answered {status}. Is the route there, and does its body run?",
                status=reply.status_code,
            )
        )
    if not any(
        reply.text == json.dumps({"replica": name}, separators=(",", ":")) for name in known
    ):
        raise Wrong(
            _(
                "It answered {answer}, and the replicas are {names}. Ask the replica's context.",
                answer=reply.text[:200],
                names=", ".join(sorted(known)),
            )
        )
    return _("Now you can tell which replica is misbehaving.")


@exercise
def echo_all(function: Callable[..., Any], cluster: RayCluster) -> str:
    texts = ["one", "two", "three", "four"]
    with deployed(cluster, with_options(Sleepy, {}).bind()) as handle:
        answers = call(lambda: run(awaited(function, handle, list(texts))))
        if not (isinstance(answers, list) and all(isinstance(each, str) for each in answers)):
            raise Wrong(_("Return a list of texts. `remote` gives a promise, so `await` it."))
        peak = counts_of(handle)["peak"]
    if answers != texts or not peak:
        raise Wrong(_("Return the deployment's answers, in the order of the texts."))
    if peak == 1:
        raise Wrong(_("The calls ran one by one. Send them all before you wait for any."))
    return _("The replica held {count} calls at once.", count=peak)


@exercise
def burst_options(function: Callable[[], Any], cluster: RayCluster) -> str:
    options: dict[str, Any] = {"ray_actor_options": {}} | keywords(function)
    app = with_options(Sleepy, options).bind()
    if options.get("num_replicas", 1) not in range(LEAST_REPLICAS, 9):
        raise Wrong(_("Ask for three to eight replicas."))
    with deployed(cluster, app, wait=False):
        settings = in_force(cluster)
        count = settings["num_replicas"]
        if (cpus := count * settings["ray_actor_options"]["num_cpus"]) > MOST_CPUS:
            raise Wrong(_("They reserve {cpus:g} CPUs. The default is one each.", cpus=cpus))
        if (places := count * settings["max_ongoing_requests"]) < BURST:
            raise Wrong(
                _("Together they hold {count} requests. Which limit is that?", count=places)
            )
        wait_until_running(cluster)
        load = run_load(
            JsonEndpoint(url_of(cluster)), [{"seconds": 0.5}] * BURST, concurrency=BURST
        )
    return _("{count} replicas shared the burst.", count=all_succeeded(load)["text"].nunique())
