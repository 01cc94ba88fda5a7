"""Posting JSON to any route, for servers that are not language models."""

import asyncio
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

import aiohttp

from servinglab.load.openai_target import bearer, checked_url, error_text, open_session
from servinglab.load.workload import Reply, Send, require_count, require_json

MOST_ATTEMPTS = 20
FIRST_PAUSE_SECONDS = 0.1
LONGEST_PAUSE_SECONDS = 2.0


@dataclass(frozen=True)
class JsonEndpoint:
    """A target for `run_load` that posts each request, as a JSON body, to the route at `url`.

    A request that is `bytes` is uploaded as the form field `file`. Each reply's body is in the
    column `text`. `api_key` is sent as a bearer token. With more than one of `attempts`, a broken
    connection or a 5xx is tried again after a backoff.
    """

    url: str
    attempts: int = field(default=1, kw_only=True)
    api_key: str = field(default="", repr=False, kw_only=True)

    @staticmethod
    def check_request(request: object) -> None:
        if not isinstance(request, bytes):
            require_json(request)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send[Any]]:
        checked_url(self.url)
        require_count("attempts", self.attempts, MOST_ATTEMPTS)
        key = bearer(self.api_key or "")
        async with (
            open_session(self.url, key) as shared,
            open_session(self.url, key, streaming=True) as separate,
        ):

            async def send(body: Any, reply: Reply) -> None:
                streams = isinstance(body, Mapping) and body.get("stream") is True
                await self._send(separate if streams else shared, body, reply)

            yield send

    async def _send(self, session: aiohttp.ClientSession, body: Any, reply: Reply) -> None:
        for attempt in range(self.attempts):
            if attempt:
                pause = FIRST_PAUSE_SECONDS * 2 ** (attempt - 1)
                await asyncio.sleep(min(pause, LONGEST_PAUSE_SECONDS))
            try:
                async with session.post(self.url, **_content(body)) as response:
                    reply.status, reply.text = (
                        response.status,
                        await response.text(errors="replace"),
                    )
            except aiohttp.ClientError as error:
                reply.status, reply.error = None, f"{type(error).__name__}: {error}"
                continue
            reply.error = "" if response.status < 300 else error_text(reply.text, response.status)
            if response.status < 500:
                return


def _content(body: Any) -> dict[str, Any]:
    if not isinstance(body, bytes):
        return {"json": body}
    form = aiohttp.FormData()
    form.add_field("file", body, filename="upload")
    return {"data": form}
