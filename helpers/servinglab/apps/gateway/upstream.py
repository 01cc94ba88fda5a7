"""One call to the upstream, for a whole answer or for a stream."""

import asyncio
import json
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import httpx

from .events import DONE, data_of, split_events
from .failure import Failure
from .retries import too_late
from .settings import Settings
from .upstream_errors import member, parsed, raise_error_inside, refusal

CONNECT_S = 10
# A comment that we pass on fixes our status at 200, and ends the retries. So the early ones are
# held back, but not for so long that the caller, or a proxy in between, takes us for dead.
HOLD_COMMENTS_S = 15
SHORTEST_SECRET = 8  # A stand-in key such as "EMPTY" is also an ordinary word.


class _BrokenOff(Failure):
    """The connection closed or fell silent. After a complete answer, that does no harm."""


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._key = settings.api_key.get_secret_value()
        base = httpx.URL(settings.base_url)  # It may have a query, such as Azure's api-version.
        self._url = base.copy_with(path=f"{base.path.rstrip('/')}/chat/completions")
        key = {"Authorization": f"Bearer {self._key}"} if self._key else {}
        self._client = httpx.AsyncClient(
            headers={"Content-Type": "application/json"} | key,
            # httpx times each read, so any byte is a sign of life. The deadline ends a slow drip.
            timeout=httpx.Timeout(settings.timeout_s, connect=min(CONNECT_S, settings.timeout_s)),
            limits=httpx.Limits(max_connections=None),  # Serve does the limiting.
            trust_env=base.host not in ("127.0.0.1", "localhost", "::1"),
        )

    async def whole(self, payload: dict[str, Any]) -> dict[str, Any]:
        async with self._call(payload) as response:
            answer: dict[str, Any] = await self._json(response)
        if not isinstance(member(answer, "choices", 0, "message"), dict):
            raise Failure(502, "The upstream's reply is not a chat completion.")
        return answer

    async def events(self, payload: dict[str, Any]) -> AsyncGenerator[str]:
        """The stream's events. They end with `[DONE]` if the answer is complete, or raise."""
        began, answering, progress = time.monotonic(), False, _Progress(payload)
        try:
            async with self._call(payload) as response:
                if response.headers.get("Content-Type", "").startswith("application/json"):
                    await self._json(response)
                    raise Failure(502, "The upstream's reply is not a stream.")
                async for received in split_events(response.aiter_bytes()):
                    event, waited = self._redacted(received), time.monotonic() - began
                    if (data := data_of(event)) == DONE:
                        progress.done = True
                        break
                    raise_error_inside(chunk := parsed(data))
                    if said := data_of(event, "error"):  # Older llama.cpp has such a field.
                        raise_error_inside({"error": parsed(said) or said})
                    progress.note(chunk)
                    answering = answering or bool(data)
                    if not answering and waited > self._settings.deadline_s:
                        raise too_late(self._settings)
                    if answering or waited > HOLD_COMMENTS_S:
                        yield f"{event}\n\n"
        except _BrokenOff:
            if not progress.complete:
                raise
        if not progress.complete:
            raise _ended_early()
        yield f"data: {DONE}\n\n"

    @asynccontextmanager
    async def _call(self, payload: dict[str, Any]) -> AsyncIterator[httpx.Response]:
        """Gives a reply with the status 200, and turns every other outcome into a `Failure`."""
        request = self._client.build_request("POST", self._url, content=json.dumps(payload))
        response = None
        try:
            response = await self._client.send(request, stream=True)
            if response.status_code != 200:
                await response.aread()
                raise refusal(response.status_code, self._redacted(response.text), response.headers)
            yield response
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            # Not retried: the upstream is busy, and a second copy would add to that.
            message = f"The upstream sent nothing for {self._settings.timeout_s:g} s."
            raise _BrokenOff(504, message) from None
        except httpx.HTTPError as error:  # Its text and its traceback can quote our headers.
            if response is not None:
                raise _ended_early() from None
            message = f"The upstream cannot be reached: {type(error).__name__}"
            raise Failure(502, message, retry=True) from None
        finally:
            if response is not None:
                await asyncio.shield(response.aclose())  # This makes the upstream stop generating.

    async def _json(self, response: httpx.Response) -> Any:
        await response.aread()
        raise_error_inside(body := parsed(self._redacted(response.text)))
        return body

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "HIDDEN") if len(self._key) >= SHORTEST_SECRET else text


class _Progress:
    """Not every server sends `[DONE]`. Its answer is complete when each choice has finished."""

    def __init__(self, payload: dict[str, Any]) -> None:
        self.done = False
        self._wanted = payload["n"] if isinstance(payload.get("n"), int) else 1
        self._finished: set[str] = set()

    def note(self, chunk: Any) -> None:
        choices = member(chunk, "choices")
        for choice in choices if isinstance(choices, list) else []:
            if member(choice, "finish_reason"):
                self._finished.add(str(member(choice, "index")))

    @property
    def complete(self) -> bool:
        return self.done or len(self._finished) >= max(1, self._wanted)


def _ended_early() -> Failure:
    return _BrokenOff(502, "The upstream's reply ended before the answer did.", retry=True)
