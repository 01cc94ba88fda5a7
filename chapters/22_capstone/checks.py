"""Checks for lab 22. The first three each load one part, and the last runs the whole desk."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from itertools import repeat
from types import SimpleNamespace
from typing import Any
from unittest.mock import AsyncMock, patch

import numpy as np
from tritonclient.utils import InferenceServerException

from servinglab.checks import serve_lab
from servinglab.checks.observe import all_succeeded
from servinglab.checks.outcome import NotAttempted, Wrong, attempted, call, exercise
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import Later, _
from servinglab.load.generator import run_load
from servinglab.load.workload import Request

from .desk import Design, Desk
from .scorecard import RULES
from .sorter import MODEL
from .traffic import conversation, trace

CROWD = 16  # twice what fits in the cache
HINTS = {
    "routed": Later("Unhappy customers must reach `large`, and the others `small`."),
    "answered": Later(
        "Too few were answered. The gateway holds only its ongoing and its queued requests."
    ),
    "refused": Later(
        "Too few were refused, so the last ones wait behind all the rest. Bound what the gateway "
        "holds, both ongoing and queued."
    ),
    "dropped": Later("Some tickets got in and then failed. Is a timeout shorter than the wait?"),
    "preemptions": Later(
        "vLLM admitted more tickets than its cache can finish. How many blocks does one need?"
    ),
    "tokens_per_step": Later("vLLM's batch is nearly empty. Let more tickets run together."),
    "mean_batch": Later(
        "Triton's batches are too small. Tickets come about 25 ms apart, so it must wait for them."
    ),
    "hiccup_lost": Later("Three calls in a row failed, and the gateway gave up."),
    "outage_lost": Later("`large` stays down, so no retry helps. Name a model to stand in."),
    "outage_calls": Later("Too many retries go to a model that is down."),
    "blackout_lost": Later("When Triton fails, choose a tier without it."),
}


@exercise
def triton_config(config: Any, desk: Desk) -> str:
    burst = trace().query("phase == 'burst'")
    requests = [desk.sorter.arrays(text) for text in burst["text"]]
    with _refusal_as_hint():
        desk.sorter.load(_text(config))
    with desk.triton.count_batches(MODEL) as batches:
        target = desk.triton.endpoint(MODEL)
        all_succeeded(run_load(target, requests, arrivals=list(burst["arrives"])))
    _require("mean_batch", len(burst) / batches.total())
    return _(
        "Triton ran {tickets} tickets in {runs} batches.", tickets=len(burst), runs=batches.total()
    )


@exercise
def choose_tier(function: Callable[..., Any], desk: Desk) -> str:
    calm = trace().query("phase == 'calm'")

    async def tiers() -> list[Any]:
        async with desk.sorter.asking(attempted(function)) as tier_of:
            return [attempted(await tier_of(text)) for text in calm["text"]]

    async def told(outcome: Any) -> Any:
        async def choose(client: Any, inputs: list[Any]) -> Any:
            with patch.object(client, "infer", AsyncMock(side_effect=repeat(outcome))):
                return await function(client, inputs)

        async with desk.sorter.asking(choose) as tier_of:
            return await tier_of(calm["text"].iloc[0])

    async def without_triton(work: Awaitable[Any]) -> Any:
        try:
            return await work
        except InferenceServerException:
            raise Wrong(HINTS["blackout_lost"]()) from None

    desk.sorter.load(Design().triton_config)
    right = ["precise" if unhappy else "fast" for unhappy in calm["unhappy"]]
    if (chosen := call(lambda: serve_lab.run(tiers()))) != right:
        raise Wrong(_("You chose {chosen}, and not {right}.", chosen=chosen, right=right))
    # Real tickets leave the model in no doubt, so closer scores are put in its mouth.
    for scores, tier in (([0.2, -0.1], "precise"), ([1, 2], "fast"), ([-1, -2], "precise")):
        reply = SimpleNamespace(as_numpy=lambda _name, row=scores: np.array([row], "float32"))
        if call(serve_lab.run, told(reply)) != tier:
            raise Wrong(_("With the scores {scores}, compare one with the other.", scores=scores))
    desk.sorter.unload()
    spare = call(lambda: serve_lab.run(without_triton(tiers())))
    for status in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
        failure = InferenceServerException("An injected fault.", f"StatusCode.{status}")
        spare.append(call(serve_lab.run, without_triton(told(failure))))
    if any(tier not in ("fast", "balanced", "precise") for tier in spare):
        raise Wrong(HINTS["blackout_lost"]())
    return _("Every ticket gets a tier, with Triton or without it.")


@exercise
def vllm_flags(flags: Any, desk: Desk) -> str:
    with _refusal_as_hint():
        server = desk.ensure_vllm(_text(flags))
    tickets = trace().query("phase == 'burst'")[:CROWD]
    requests = [
        Request(conversation(number, text), tokens)
        for number, text, tokens in zip(
            tickets.index, tickets["text"], tickets["max_tokens"], strict=True
        )
    ]
    with server.watch(interval=1) as seen:
        all_succeeded(run_load(server, requests, concurrency=CROWD))
    _require("preemptions", seen.increase("vllm:num_preemptions_total"))
    steps = seen.increase("vllm:iteration_tokens_total_count")
    _require("tokens_per_step", seen.increase("vllm:generation_tokens_total") / steps)
    return _("The batch is full enough, and nothing was preempted.")


@exercise
def design(function: Callable[[], Any], desk: Desk) -> str:
    given = call(function)
    if not isinstance(given, Design):
        raise Wrong(_("Return a `Design`, not {kind}.", kind=type(given).__name__))
    if any(part is ... for part in vars(given).values()):
        raise NotAttempted
    with _refusal_as_hint():
        scorecard = desk.run(given)
    scorecard.show()
    if scorecard.missed:
        raise Wrong("\n".join(HINTS[name]() for name in scorecard.missed))
    return _("Every rule held, through the burst and through each fault.")


def _require(rule: str, value: float) -> None:
    if not RULES[rule].holds(value):
        raise Wrong(f"{RULES[rule].counts()}: {value:.3g}. {HINTS[rule]()}")


def _text(answer: Any) -> str:
    if not isinstance(attempted(answer), str):
        raise Wrong(_("The answer should be text, not {kind}.", kind=type(answer).__name__))
    return str(answer)


@contextmanager
def _refusal_as_hint() -> Iterator[None]:
    try:
        yield
    except BadInputError as error:
        raise Wrong(str(error)) from error
    except ServerError as error:
        raise Wrong(_("It did not start.\n{cause}", cause=error.cause)) from error
