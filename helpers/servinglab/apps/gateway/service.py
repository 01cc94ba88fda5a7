"""From a caller's request to an answer: the model, the cache, and the attempts."""

import json
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from .cache import Cache
from .failure import Failure
from .retries import persist, within
from .settings import Settings, Tier
from .upstream import Upstream

Headers = dict[str, str]


class Options(BaseModel):
    """Name a `tier` or a `model`, or neither. Other fields go to the upstream as they are."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    tier: str | None = None
    model: str | None = None
    max_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(0.7, ge=0, le=2)


class ChatRequest(Options):
    messages: list[dict[str, Any]] = Field(min_length=1)
    stream: bool = False


class Service:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._upstream = Upstream(settings)
        self._cache = Cache(settings)

    def tier(self, request: Options) -> Tier:
        """An unknown name is refused. A default in its place would hide the mistake."""
        tiers, models = self._settings.tiers, self._settings.models
        if request.model is None:
            name = self._settings.default_tier if request.tier is None else request.tier
            if name not in tiers:
                raise Failure(400, f"Unknown tier {name[:100]!r}. Choose from {list(tiers)}.")
            return tiers[name]
        if request.tier is not None:
            raise Failure(400, "Give a tier or a model, not both.")
        if request.model not in models:
            raise Failure(404, f"Unknown model {request.model[:100]!r}. Choose from {models}.")
        return next(tier for tier in tiers.values() if tier.model == request.model)

    async def whole(self, request: ChatRequest) -> tuple[dict[str, Any], Headers]:
        payload = self._payload(request)
        model, key = payload["model"], self._cache.key(payload)
        if saved := await self._cache.get(key):
            return saved, _headers(model, 0, "hit")
        answered = await persist(
            lambda name: self._upstream.whole(payload | {"model": name}), model, self._settings
        )
        if answered.model == model:  # A stand-in's answer must not outlive the outage.
            await self._cache.put(key, answered.result)
        cache = "miss" if key else "bypass"
        return answered.result, _headers(answered.model, answered.attempts, cache)

    async def stream(self, request: ChatRequest) -> tuple[AsyncIterator[str], Headers]:
        """Only the wait for the first event is retried. Until then the status is still open."""
        payload = self._payload(request)

        async def begin(name: str) -> tuple[str, AsyncGenerator[str]]:
            events = self._upstream.events(payload | {"model": name})
            return await anext(events), events

        answered = await persist(begin, payload["model"], self._settings)
        return self._relay(*answered.result), _headers(answered.model, answered.attempts, "bypass")

    async def _relay(self, first: str, rest: AsyncGenerator[str]) -> AsyncIterator[str]:
        async with aclosing(rest):
            event: str | None = first
            try:
                while event:
                    yield event
                    event = await within(self._settings.timeout_s, anext(rest, None))
            except Failure as failure:  # A second attempt would begin the answer again.
                yield f"data: {json.dumps(failure.body())}\n\n"

    def _payload(self, request: ChatRequest) -> dict[str, Any]:
        tier = self.tier(request)
        payload = request.model_dump(exclude={"tier"}, exclude_none=True) | {"model": tier.model}
        if "max_completion_tokens" not in payload:
            payload.setdefault("max_tokens", tier.max_tokens)
        return payload


def _headers(model: str, attempts: int, cache: str) -> Headers:
    return {"X-Model": model, "X-Attempts": str(attempts), "X-Cache": cache}
