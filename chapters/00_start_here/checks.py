"""Checks for lab 00."""

from collections.abc import Callable, Iterable
from itertools import pairwise
from typing import Any

from servinglab.checks.observe import Usage, counted, require_allowed
from servinglab.checks.outcome import Wrong, call, exercise, items
from servinglab.i18n import _
from servinglab.servers.vllm import VllmServer

_QUESTION = "Tell me a long story about a lighthouse keeper."
_LINES = (
    "I grow tomatoes on a small balcony. Give me some advice.",
    "What do I grow?",
    "Where do I grow it?",
    "Sum up your advice.",
)
ALLOWED, MOST_TOKENS = 30, 20


@exercise
def ask(function: Callable[[str], str], server: VllmServer) -> str:
    question = "What is the capital of France?"
    answer, usage = counted(server, function, question)
    _require_text(answer)
    if usage.prompt_tokens <= server.count_tokens(question):
        raise Wrong(
            _(
                "The question reached the model without the chat template. Use "
                "`client.chat.completions`, not `client.completions`."
            )
        )
    require_allowed(_with_a_longer_question(server, function, question, usage), ALLOWED)
    _require_the_models_text([answer], usage)
    if any(_turns(each.body)[-1:] != [("user", question)] for each in usage.sent):
        raise Wrong(_("Send `question` as it is, in a message with the role `user`."))
    return _("The model said: {answer}", answer=answer[:200])


@exercise
def ask_repeatably(function: Callable[[str], str], server: VllmServer) -> str:
    answers = []
    # The first call fills the prefix cache, which can change rounding and so, rarely, a token.
    for _call in range(4):
        answer, usage = counted(server, function, _QUESTION)
        answers.append(_require_text(answer))
        if usage.output_tokens > MOST_TOKENS:
            raise Wrong(
                _(
                    "The server generated {count} tokens. Limit it with `max_tokens`; cutting "
                    "the text afterwards saves no work.",
                    count=usage.output_tokens,
                )
            )
    _with_a_longer_question(server, function, _QUESTION, usage)
    _require_the_models_text([answer], usage)
    greedy = bool(usage.sent) and all(each.greedy for each in usage.sent)
    if len(set(answers[1:])) > 1:
        if greedy:
            return _(
                "Your settings are right. The answers still differ, because other people's "
                "requests share the batch and change the rounding."
            )
        raise Wrong(_("The answers differ. Which `temperature` always takes the likeliest token?"))
    if not all(each.greedy or _is_pinned(each.body) for each in usage.sent):
        raise Wrong(_("The answers matched by luck. A low `temperature` still draws at random."))
    return _("The same answer each time, in {count} tokens.", count=usage.output_tokens)


@exercise
def stream(function: Callable[[str], Iterable[str]], server: VllmServer) -> str:
    def collect(question: str) -> list[Any]:
        answer = call(function, question)
        return items(answer) or [answer]

    pieces, usage = counted(server, collect, _QUESTION)
    if not all(isinstance(piece, str) for piece in pieces):
        raise Wrong(_("Some pieces are not text. Keep `delta.content`, and skip it when `None`."))
    if len(pieces) < 2 or not all(each.body.get("stream") for each in usage.sent):
        raise Wrong(_("The answer came in one piece. Pass `stream=True` and loop over the chunks."))
    if "" in pieces:
        raise Wrong(_("A piece is empty. The first chunk has only the role: skip it too."))
    if all(len(b) > len(a) and b.startswith(a) for a, b in pairwise(pieces)):
        raise Wrong(_("Each piece repeats the earlier ones. Keep only the new text."))
    if len(pieces) > usage.output_tokens:
        raise Wrong(_("There are more pieces than tokens. Keep each chunk's text as it arrives."))
    if usage.sent and pieces != usage.sent[-1].pieces:
        raise Wrong(_("Those are not the pieces that came. Keep each of them, with its spaces."))
    require_allowed(_with_a_longer_question(server, collect, _QUESTION, usage), ALLOWED)
    return _("{pieces} pieces for {count} tokens.", pieces=len(pieces), count=usage.output_tokens)


@exercise
def converse(function: Callable[[list[str]], list[str]], server: VllmServer) -> str:
    def talk(*lines: str) -> Any:
        return items(call(function, list(lines))) or []

    answers, usage = counted(server, talk, *_LINES)
    if len(answers) != len(_LINES) or usage.requests != len(_LINES):
        raise Wrong(_("Send one request for each line, and return a list of the answers."))
    said: list[dict[str, str]] = []
    for line, answer in zip(_LINES, answers, strict=True):
        said += [{"role": "user", "content": line}]
        said += [{"role": "assistant", "content": _require_text(answer)}]
    first = counted(server, talk, _LINES[0])[1].prompt_tokens
    sizes = [server.count_tokens(said[:turns]) for turns in range(1, len(said), 2)]
    growth, needed = usage.prompt_tokens - len(sizes) * first, sum(sizes) - len(sizes) * sizes[0]
    slack = len(sizes) * (len(sizes) - 1)  # Stripping an answer may cost two tokens each time.
    if first > sizes[-1]:
        raise Wrong(_("The history is longer than the conversation. Start it afresh in each call."))
    if growth <= 0:
        raise Wrong(
            _("The second prompt did not grow. The server remembers nothing: resend the history.")
        )
    _require_the_models_text(answers, usage)
    whole = _turns({"messages": said[:-1]})
    if abs(growth - needed) > slack or any(_turns(each.body) != whole for each in usage.sent[-1:]):
        raise Wrong(
            _(
                "The last prompt must hold every turn once, in order, and the model's answers with "
                "the role `assistant`."
            )
        )
    require_allowed(usage, ALLOWED)
    if not all(each.greedy for each in usage.sent):
        raise Wrong(_("Use `temperature=0` in every turn."))
    last = first + sizes[-1] - sizes[0]
    return _("The prompt grew from {first} to {second} tokens.", first=first, second=last)


def _with_a_longer_question(
    server: VllmServer, function: Callable[[str], Any], question: str, before: Usage
) -> Usage:
    usage = counted(server, function, f"Think first, and take your time. {question}")[1]
    if usage.prompt_tokens <= before.prompt_tokens:
        raise Wrong(_("A longer question gave a prompt of the same size. Send `question` itself."))
    return usage


def _require_the_models_text(answers: list[str], usage: Usage) -> None:
    written = ["".join(each.pieces).split() for each in usage.sent[-len(answers) :]]
    if written and written != [answer.split() for answer in answers]:
        raise Wrong(_("That is not the model's answer. Return its whole text, and nothing else."))


def _turns(body: dict[str, Any]) -> list[tuple[str, str]]:
    """Who said what. A system message is the learner's own choice."""
    turns = []
    for message in body.get("messages", []):
        parts = message.get("content") or ""
        text = parts if isinstance(parts, str) else " ".join(p.get("text", "") for p in parts)
        if message["role"] not in ("system", "developer"):
            turns.append((message["role"], " ".join(text.split())))
    return turns


def _is_pinned(body: dict[str, Any]) -> bool:
    """Sampling that cannot vary: it has a seed, or keeps only the likeliest token."""
    return body.get("seed") is not None or (body.get("top_p") or 1) < 1e-4 or body.get("min_p") == 1


def _require_text(answer: object) -> str:
    if not isinstance(answer, str):
        raise Wrong(
            _(
                "You returned {kind}. The text is in `reply.choices[0].message.content`.",
                kind=type(answer).__name__,
            )
        )
    return answer
