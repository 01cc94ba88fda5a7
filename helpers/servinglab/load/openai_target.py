"""Streaming requests to any OpenAI-compatible server."""

import json
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.load.workload import Reply, Request, Send

LONGEST_ERROR = 500


@dataclass(frozen=True)
class Endpoint:
    """A server's address, with or without `/v1`, and the model to ask for."""

    url: str
    model: str
    api_key: str = field(default="unused", repr=False, kw_only=True)

    @asynccontextmanager
    async def connect(self) -> AsyncIterator[Send[Request]]:
        base = checked_url(self.url)
        async with open_session(base, {"Authorization": f"Bearer {self.api_key}"}) as session:
            yield partial(self._send, session, base)

    async def _send(
        self, session: aiohttp.ClientSession, base: str, request: Request, reply: Reply
    ) -> None:
        route, body = self._encode(request)
        async with session.post(f"{base}/v1/{route}", json=body) as response:
            reply.status = response.status
            if response.status != 200:
                reply.error = error_text(await response.text(errors="replace"), response.status)
                return
            async for line in response.content:
                arrived = time.perf_counter()
                data = line.removeprefix(b"data:").strip()
                if line.startswith(b"data:") and data not in (b"", b"[DONE]"):
                    _absorb(json.loads(data), arrived, reply)
        if not (reply.finish_reason or reply.error):
            reply.error = "the stream ended before the answer did"

    def _encode(self, request: Request) -> tuple[str, dict[str, Any]]:
        body: dict[str, Any] = {
            "model": self.model,
            "max_tokens": request.max_tokens,
            "temperature": 0,
            "stream": True,
            "stream_options": {"include_usage": True},
        }
        if request.ignore_eos:  # vLLM's own field, which other servers may refuse.
            body["ignore_eos"] = True
        if request.prompt and isinstance(request.prompt[0], Mapping):
            return "chat/completions", body | {"messages": request.prompt}
        return "completions", body | {"prompt": request.prompt}


def open_session(url: str, headers: Mapping[str, str] | None = None) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=aiohttp.TCPConnector(limit=0),  # The default would cap the load at 100.
        timeout=aiohttp.ClientTimeout(total=None),
        headers=headers,
        trust_env=not is_loopback(url),
    )


def checked_url(url: str) -> str:
    """The server's root address."""
    try:
        parts = urlsplit(url.strip())
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or "@" in parts.netloc:
        raise BadInputError(_("A server's URL looks like http://127.0.0.1:8000, with no password."))
    return url.strip().rstrip("/").removesuffix("/v1")


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in ("127.0.0.1", "localhost", "::1")


def _absorb(event: dict[str, Any], arrived: float, reply: Reply) -> None:
    if "error" in event:
        reply.error = error_text(json.dumps(event), 200)
    for choice in event.get("choices") or []:
        text = choice["text"] if "text" in choice else choice.get("delta", {}).get("content")
        reason = choice.get("finish_reason")
        # A token can be half a character, so empty text counts. A chat's opening event does not.
        opening = not text and "role" in choice.get("delta", {})
        if text or (text is not None and not opening and not (reason and reply.token_times)):
            reply.token_times.append(arrived)
            reply.text += text
            reply.output_tokens = len(reply.token_times)
        reply.finish_reason = reason or reply.finish_reason
        if reason in ("abort", "error"):
            reply.error = f"the server ended the answer: {reason}"
    if usage := event.get("usage"):
        reply.prompt_tokens = usage["prompt_tokens"]
        reply.output_tokens = usage["completion_tokens"]
        reply.cached_tokens = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")


def error_text(body: str, status: int) -> str:
    try:
        body = str(json.loads(body)["error"]["message"])
    except (ValueError, LookupError, TypeError):
        body = body.strip()
    return body[:LONGEST_ERROR] or f"HTTP {status}"
