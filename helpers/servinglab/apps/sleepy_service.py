"""A deployment that only waits, and says which replica did. The labs' checks observe it."""

import asyncio
from collections import Counter
from typing import Any

from ray import serve
from starlette.requests import Request
from starlette.responses import JSONResponse


@serve.deployment(logging_config={"enable_access_log": False}, ray_actor_options={"num_cpus": 0.5})
class Sleepy:
    def __init__(self, version: str = "") -> None:
        self.about = {
            "version": version,
            "replica": serve.get_replica_context().replica_id.unique_id,
        }
        self.holding = self.peak = 0
        self.tags: Counter[str] = Counter()

    async def __call__(self, request: Request) -> JSONResponse:
        """The body may give `seconds` to wait, a `status` to answer with, and a `tag` to count."""
        body = await request.json()
        self.tags[body.get("tag", "")] += 1
        await self.wait(body.get("seconds", 0))
        return JSONResponse(self.about, body.get("status", 200))

    async def echo(self, text: str) -> str:
        await self.wait(0.3 + 0.05 * len(text))
        return text

    async def wait(self, seconds: float) -> None:
        self.holding += 1
        self.peak = max(self.peak, self.holding)
        try:
            await asyncio.sleep(seconds)
        finally:
            self.holding -= 1

    async def counts(self) -> dict[str, Any]:
        return {**self.about, "holding": self.holding, "peak": self.peak, "tags": dict(self.tags)}
