"""Runs in the grading kernel, and keeps our cells' names apart from the learner's."""

from typing import Any

ANSWER = "_graded_answer"

_ours: dict[str, Any] = {}


def remember(names: dict[str, Any]) -> None:
    """Call this after one of our cells."""
    _ours.update(names)


def restore(names: dict[str, Any]) -> None:
    """Forget all that the learner's code has bound."""
    names.clear()
    names.update(_ours)


def judge(check: str, answer: object) -> object:
    """Run our check with our servers, whatever the learner has bound to their names."""
    return eval(check, {**_ours, ANSWER: answer})
