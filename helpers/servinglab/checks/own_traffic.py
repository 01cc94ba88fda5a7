"""Reading the completions that a learner's answer asks for, and what came back."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

import httpx
import httpx2
import requests

from servinglab.servers.vllm import VllmServer


@dataclass(frozen=True)
class Exchange:
    body: dict[str, Any]
    reply: bytes

    @property
    def greedy(self) -> bool:
        return self.body.get("temperature") == 0 or self.body.get("top_k") == 1

    @property
    def allowed(self) -> int | None:
        limit: int | None = self.body.get("max_completion_tokens") or self.body.get("max_tokens")
        return limit

    @property
    def pieces(self) -> list[str]:
        """The text of each chunk that has some. A reply that was not streamed is one piece."""
        replies = self._events() if self.body.get("stream") else [json.loads(self.reply)]
        choices = (choice for reply in replies for choice in reply.get("choices", [])[:1])
        texts = ((c.get("delta") or c.get("message") or {}).get("content") for c in choices)
        return [text for text in texts if text]

    def tokens(self, server: VllmServer) -> tuple[int, int]:
        """The prompt's tokens, and the answer's."""
        if not self.body.get("stream"):
            usage = json.loads(self.reply)["usage"]
            return usage["prompt_tokens"], usage["completion_tokens"]
        # A stream reports no usage unless it is asked to, so its events stand in for its tokens.
        events = sum(bool(event.get("choices")) for event in self._events())
        return server.count_tokens(self.body.get("messages") or self.body["prompt"]), events - 1

    def _events(self) -> list[Any]:
        lines = self.reply.splitlines()
        return [json.loads(line[6:]) for line in lines if line.startswith(b"data: {")]


@contextmanager
def own_traffic() -> Iterator[list[Exchange]]:
    """Each completion that this process gets in the block, by the SDK, httpx or requests."""
    exchanges: list[Exchange] = []

    def recording(send: Any) -> Any:
        def recorded(client: Any, request: Any, **options: Any) -> Any:
            response = send(client, request, **options)
            if str(request.url).endswith("/completions") and response.status_code == 200:
                # A body that has been read can still be streamed.
                if isinstance(client, requests.Session):
                    exchanges.append(Exchange(json.loads(request.body), response.content))
                else:
                    exchanges.append(Exchange(json.loads(request.content), response.read()))
            return response

        return recorded

    with ExitStack() as patches:
        for client in (httpx2.Client, httpx.Client, requests.Session):  # The SDK uses the first.
            patches.enter_context(patch.object(client, "send", recording(client.send)))
        yield exchanges
