"""Checks for lab 21."""

import os
import random
import re
from collections.abc import Callable, Mapping
from itertools import combinations
from string import digits
from typing import Any

import numpy as np
import pandas as pd

from servinglab.checks.observe import all_succeeded
from servinglab.checks.outcome import (
    Wrong,
    attempted,
    call,
    compare,
    exercise,
    failed_start_as_hint,
    items,
    number,
)
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.workload import Request, chat_requests
from servinglab.servers.ollama import OllamaServer, start_ollama

NAME = "lab"
CROWD, ANSWER = 8, 16
USERS, TOKENS_EACH, CACHE_TOKENS = 8, 400, 4096
MOST_SLOTS_TRIED = 16  # More, at a long context, could take all of a laptop's memory.


def start_with_secret_slots(model: str) -> OllamaServer:
    """The lab's server, with the model imported as `lab`."""
    slots = random.SystemRandom().randint(2, 5)
    server = start_ollama({"OLLAMA_NUM_PARALLEL": slots, "OLLAMA_CONTEXT_LENGTH": 512}, quiet=True)
    server.import_model(NAME, model)
    return server


@exercise
def possible(function: Callable[..., bool]) -> str:
    near = _("Work out the ceiling exactly, in gigabytes. A claim that equals it is allowed.")
    claims: list[tuple[tuple[float, ...], bool, str]] = [
        ((40, 1, 7, 16, 600), True, _("Gigabytes hold bytes, and a byte has 8 bits.")),
        ((98, 1, 7, 16, 600), False, _("Each token needs all the weights to be read once.")),
        ((1400, 50, 7, 16, 600), True, _("The ceiling is for one user. A total may pass it.")),
        ((980, 10, 7, 16, 600), False, _("Each token needs all the weights to be read once.")),
        ((980, 10, 7, 4, 600), True, _("Fewer bits mean fewer bytes to read.")),
        ((40, 1, 70, 16, 600), False, _("Each token needs all the weights to be read once.")),
        ((98, 1, 7, 16, 2000), True, _("A faster card has a higher ceiling.")),
        ((200, 2, 8, 8, 800), True, near),
        ((85, 2, 7, 16, 600), True, near),
        ((128.8, 3, 7, 16, 600), False, near),
    ]
    for arguments, right, hint in claims:
        answer = call(function, *arguments)
        if not isinstance(answer, bool | np.bool_):
            raise Wrong(_("Return `True` or `False`, not {kind}.", kind=type(answer).__name__))
        if answer != right:
            raise Wrong(f"`possible{arguments}` → `{answer}`. {hint}")
    return _("You judged every claim as the ceiling does.")


@exercise
def most_at_once(function: Callable[[pd.DataFrame], int], server: OllamaServer) -> str:
    server.load(NAME)
    requests = chat_requests(CROWD, max_tokens=ANSWER)
    results = all_succeeded(run_load(server.endpoint(NAME), requests, concurrency=CROWD))
    # The same table with other moments, in which the peak is brief and in the middle.
    staggered: Any = results.assign(
        start=100.0,
        ttft=[5, 1, 10, 1.5, 6, 4, 5.5, 4.5],
        latency=[8.5, 12, 11, 2.5, 7, 9, 7.5, 8],
    ).eval("end = start + latency")
    waiting = _("That counts the waiting ones too. A request generates from its first token on.")
    otherwise = _("At each request's first token, count those that have begun and not ended.")
    for table in (staggered, results):
        began = table["start"] + table["ttft"]
        right = max(int(((began <= moment) & (moment < table["end"])).sum()) for moment in began)
        compare(number(call(function, table.copy())), right, {CROWD: waiting}, otherwise)
    return _("{count} requests generated at once, and the others queued.", count=right)


@exercise
def fair_requests(function: Callable[[int], Any], server: OllamaServer) -> str:
    for count in (CROWD * 5, CROWD):
        requests = items(call(function, count)) or []
        prompts = [_opening(each.prompt) for each in requests if isinstance(each, Request)]
        if len(requests) != count or len(prompts) != count or not all(prompts):
            raise Wrong(_("Return a list of `count` requests, each with text as its prompt."))
        for one, other in combinations(prompts, 2):
            shared = os.path.commonprefix([one, other])  # noqa: RUF071
            if one == other or len(shared.rstrip(digits)) > min(len(one), len(other)) / 4:
                raise Wrong(
                    _("Two prompts begin with `{text}`, which is read once.", text=shared[:80])
                )
    if any(request.max_tokens != ANSWER for request in requests):
        raise Wrong(_("Allow each answer exactly {count} tokens.", count=ANSWER))
    results = all_succeeded(run_load(server.endpoint(NAME), requests, concurrency=CROWD))
    return _(
        "Ollama wrote {count} tokens of {most}. It has no `ignore_eos`, so always count them.",
        count=int(results["output_tokens"].sum()),
        most=CROWD * ANSWER,
    )


@exercise
def variables(given: Mapping[str, object]) -> str:
    if not isinstance(attempted(given), Mapping):
        raise Wrong(_("Return a dictionary, not {kind}.", kind=type(given).__name__))
    asked = str(given.get("OLLAMA_NUM_PARALLEL", ""))
    if asked.isdecimal() and int(asked) > MOST_SLOTS_TRIED:
        raise Wrong(_("That makes the cache larger, and the budget is fixed."))
    with failed_start_as_hint(), start_ollama(given, name="Ollama, tuned", quiet=True) as server:
        server.load(NAME)
        settings = re.findall(r"Parallel:(\d+) .*?KvSize:(\d+)", server.log("load request"))
        slots, cache = map(int, settings[-1])
        all_succeeded(run_load(server.endpoint(NAME), chat_requests(1), concurrency=1))
    if slots < USERS:
        raise Wrong(_("Slots: {count}. Which variable sets their number?", count=slots))
    if cache > CACHE_TOKENS:
        raise Wrong(
            _("The cache holds {count} tokens. Each slot reserves a whole context.", count=cache)
        )
    if cache // slots < TOKENS_EACH:
        raise Wrong(_("Each user has room for only {count} tokens.", count=cache // slots))
    return _("{slots} slots share a cache of {count} tokens.", slots=slots, count=cache)


def _opening(prompt: Any) -> str:
    """A prompt's text, also if it is a chat. Token ids have none, and Ollama takes none."""
    if isinstance(prompt, str):
        return prompt
    return " ".join(str(turn.get("content", "")) for turn in prompt if isinstance(turn, Mapping))
