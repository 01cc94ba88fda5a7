"""Trying again, and then another model, all within one deadline."""

import asyncio
import random
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from .failure import Failure
from .settings import Settings

Result = TypeVar("Result")


@dataclass
class Answered(Generic[Result]):
    result: Result
    model: str
    attempts: int


async def persist(
    call: Callable[[str], Awaitable[Result]], model: str, settings: Settings
) -> Answered[Result]:
    deadline = time.monotonic() + settings.deadline_s
    made = 0
    for name in filter(None, [model, settings.fallbacks.get(model)]):
        for attempt in range(settings.attempts):
            made += 1
            try:
                limit = min(settings.timeout_s, deadline - time.monotonic())
                return Answered(await within(limit, call(name)), name, made)
            except Failure as error:
                failure = error
            wait = pause(failure, attempt, settings.backoff_s)
            last = attempt + 1 == settings.attempts
            if last or not failure.retry or time.monotonic() + wait >= deadline:
                break
            await asyncio.sleep(wait)
        if failure.callers_fault or time.monotonic() >= deadline:
            break
    failure.attempts = made
    raise failure


def pause(failure: Failure, attempt: int, backoff_s: float) -> float:
    """Twice as long each time, at random, and never less than the upstream asked for."""
    backoff: float = backoff_s * 2**attempt * random.uniform(0.5, 1)
    return max(backoff, failure.retry_after_s or 0)


async def within(seconds: float, work: Awaitable[Result]) -> Result:
    """A timeout is not retried: the upstream is busy, and a second copy would add to that."""
    try:
        return await asyncio.wait_for(work, seconds)
    except TimeoutError:
        raise Failure(504, f"The upstream sent nothing for {seconds:.3g} s.") from None
