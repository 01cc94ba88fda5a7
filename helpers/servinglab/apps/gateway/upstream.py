"""One call to the upstream, and what each way of failing means for our own caller."""

import asyncio
import json
import math
from collections.abc import AsyncGenerator
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any
from urllib.parse import urlsplit

import httpx

from .failure import Failure
from .settings import Settings

RETRY_STATUSES = {408, 429, 500, 502, 503, 504}
LONGEST_MESSAGE = 500
SHORTEST_SECRET = 8  # A stand-in key such as "EMPTY" is also an ordinary word.


class Upstream:
    def __init__(self, settings: Settings) -> None:
        self._key = settings.api_key.get_secret_value()
        self._client = httpx.AsyncClient(
            base_url=settings.base_url,
            headers={"Authorization": f"Bearer {self._key}"} if self._key else {},
            timeout=None,  # httpx times each read, so a slow drip would never end.
            limits=httpx.Limits(max_connections=None),  # Serve does the limiting.
            trust_env=urlsplit(settings.base_url).hostname not in ("127.0.0.1", "localhost"),
        )

    async def whole(self, payload: dict[str, Any]) -> dict[str, Any]:
        response = await self._send(payload, stream=False)
        try:
            answer: dict[str, Any] = json.loads(self._redacted(response.text))
            answer["choices"][0]["message"].get("content")
        except (ValueError, LookupError, TypeError, AttributeError):
            raise Failure(502, "The upstream's reply is not a chat completion.") from None
        return answer

    async def events(self, payload: dict[str, Any]) -> AsyncGenerator[str]:
        """Whole server-sent events, up to `[DONE]`. Half an event is never passed on."""
        response = await self._send(payload, stream=True)
        try:
            waiting = b""
            async for received in response.aiter_bytes():
                *events, waiting = (waiting + received).replace(b"\r\n", b"\n").split(b"\n\n")
                for event in (event.decode(errors="replace") for event in events):
                    if "data:" not in event:
                        continue  # a keep-alive comment
                    self._refuse_error(event)
                    yield self._redacted(event) + "\n\n"
                    if event.partition("data:")[2].strip() == "[DONE]":
                        return
        except httpx.HTTPError:
            pass
        finally:
            await asyncio.shield(response.aclose())  # This makes the upstream stop generating.
        raise Failure(502, "The upstream's stream ended before the answer did.", retry=True)

    async def _send(self, payload: dict[str, Any], *, stream: bool) -> httpx.Response:
        request = self._client.build_request(
            "POST",
            "chat/completions",
            content=json.dumps(payload),
            headers={"Content-Type": "application/json"},
        )
        try:
            response = await self._client.send(request, stream=stream)
            if response.status_code == 200:
                return response
            await response.aread()
        except httpx.HTTPError as error:  # Its text and its traceback can quote our headers.
            message = f"The upstream cannot be reached: {type(error).__name__}"
            raise Failure(502, message, retry=True) from None
        raise self._failure(response)

    def _failure(self, response: httpx.Response) -> Failure:
        theirs = response.status_code
        if theirs in (401, 403):  # The caller's credentials are not at fault. Ours are.
            return Failure(502, "The upstream refused the gateway's key.")
        # A 404 is about a model or a path from our settings, so it is not the caller's either.
        ours = theirs if theirs in (400, 413, 422, 429, 503, 504) else 502
        return Failure(
            ours,
            f"The upstream answered {theirs}: {self._message(response.text)}",
            retry=theirs in RETRY_STATUSES,
            retry_after_s=seconds_to_wait(response.headers.get("Retry-After", "")),
        )

    def _refuse_error(self, event: str) -> None:
        data = event.partition("data:")[2]
        try:
            failed = '"error"' in data and json.loads(data).get("error")
        except (ValueError, AttributeError):
            failed = False
        if failed:
            raise Failure(502, f"The upstream failed: {self._message(data)}", retry=True)

    def _message(self, body: str) -> str:
        try:
            body = str(json.loads(body)["error"]["message"])
        except (ValueError, LookupError, TypeError):
            body = body.strip()
        return self._redacted(body)[:LONGEST_MESSAGE]

    def _redacted(self, text: str) -> str:
        return text.replace(self._key, "HIDDEN") if len(self._key) >= SHORTEST_SECRET else text


def seconds_to_wait(retry_after: str) -> float | None:
    """The header holds either seconds or a date."""
    try:
        seconds = float(retry_after)
    except ValueError:
        try:
            date = parsedate_to_datetime(retry_after)
        except (ValueError, OverflowError):
            return None
        seconds = (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
    return max(0.0, seconds) if math.isfinite(seconds) else None
