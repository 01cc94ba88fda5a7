"""Checks for lab 02."""

import uuid
from collections.abc import Callable

from servinglab.checks.observe import all_succeeded
from servinglab.checks.outcome import Wrong, call, compare, exercise, number
from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.workload import Request, random_tokens
from servinglab.memory import blocks
from servinglab.servers.vllm import VllmServer

LEAST_REUSE = 0.8


@exercise
def blocks_needed(function: Callable[[int, int], int]) -> str:
    for tokens, size in ((100, 32), (64, 32), (1, 16), (129, 128)):
        answer = number(call(function, tokens, size))
        rounded_down = _(
            "{tokens} tokens do not fit in {count} blocks of {size}. A part-filled block counts.",
            tokens=tokens,
            count=tokens // size,
            size=size,
        )
        mistakes = {
            tokens // size: rounded_down,
            tokens / size: _("Blocks come whole. Round up."),
            tokens // size + 1: _("Tokens that fill their blocks exactly need no extra block."),
        }
        otherwise = _(
            "You gave {answer:g} for {tokens} tokens in blocks of {size}. Divide, then round up.",
            answer=answer,
            tokens=tokens,
            size=size,
        )
        compare(answer, blocks.blocks_needed(tokens, size), mistakes, otherwise)
    return _("Only a request's last block can be part empty.")


@exercise
def waste(function: Callable[[list[int], int], float]) -> str:
    for lengths, size in (([40, 100, 7], 32), ([300, 129], 128), ([16, 48], 16)):
        layout = blocks.paged(lengths, 10_000, size)
        used, right = sum(lengths), layout.waste
        answer = number(call(function, list(lengths), size))
        mistakes = {
            1 - right: _("That is the share in use. Waste is the rest."),
            right * 100: _("Give a share from 0 to 1, not a percentage."),
            layout.reserved - used: _("That counts empty slots. Divide by the reserved slots."),
            layout.reserved / used - 1: _("Divide by the reserved slots, not by the tokens."),
            blocks.paged([used], 10_000, size).waste: _(
                "Requests do not share a last block. Round up each length on its own."
            ),
        }
        otherwise = _("You gave {answer:g}. Divide empty slots by reserved slots.", answer=answer)
        compare(answer, right, mistakes, otherwise)
    return _("Smaller blocks waste less, and make longer tables.")


@exercise
def reused_tokens(function: Callable[..., int], server: VllmServer) -> str:
    size = server.cache().block_size
    length = 3 * size
    for shared in (2 * size + 5, 3, length):
        first = random_tokens(length)
        # One token differs, and everything after it is the same again.
        second = [999 if place == shared else token for place, token in enumerate(first)]
        answer = number(call(function, list(first), list(second), size))
        real = _reuse(server, first, second)[0]
        ignores_position = _("Reuse stops at the first difference, even if later tokens match.")
        mistakes: dict[float, str] = {
            shared: _("Only whole blocks are reused. Round down."),
            length - 1: ignores_position,
            length - size: ignores_position,
            real // size: _("That is the number of blocks. Turn it into tokens."),
        }
        if shared == length:
            mistakes[length] = _("The last token is always computed, and so is its whole block.")
        otherwise = _(
            "The prompts share their first {shared} tokens. You gave {answer:g}, and the server "
            "reused {real}.",
            shared=shared,
            answer=answer,
            real=real,
        )
        compare(answer, real, mistakes, otherwise)
    return _("The server agreed with you on every pair of prompts.")


@exercise
def build_prompt(function: Callable[[str, str, str], str], server: VllmServer) -> str:
    rules = "Bicycles may be carried outside the rush hour, folded or in the last carriage. " * 24
    policy = f"Policy {uuid.uuid4().hex}. {rules}"  # New each time, so no earlier try is reused.
    prompts = []
    for ticket, question in (("A-1041", "May I take a bicycle?"), ("Z-77", "Is noon all right?")):
        prompt = call(function, ticket, question, policy)
        if not (isinstance(prompt, str) and all(p in prompt for p in (ticket, question, policy))):
            raise Wrong(_("The prompt must contain the ticket, the question and the whole policy."))
        prompts.append(prompt)
    reused, total = _reuse(server, *prompts)
    if reused < LEAST_REUSE * total:
        raise Wrong(
            _(
                "The server reused {reused} of {total} tokens. What comes before the policy, and "
                "does it change between requests?",
                reused=reused,
                total=total,
            )
        )
    return _("The server reused {reused} of {total} tokens.", reused=reused, total=total)


def _reuse(server: VllmServer, first: str | list[int], second: str | list[int]) -> tuple[int, int]:
    """The second prompt's reused and total tokens."""
    requests = [Request(first, 1), Request(second, 1)]
    last = all_succeeded(run_load(server, requests, concurrency=1)).iloc[-1]
    if last.isna()["cached_tokens"]:
        raise ServerError(_("This check needs a server with `--enable-prompt-tokens-details`."))
    return int(last["cached_tokens"]), int(last["prompt_tokens"])
