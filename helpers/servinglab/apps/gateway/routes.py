"""The gateway's HTTP routes, as a plain FastAPI application."""

import asyncio
import json
import math
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import StreamingResponse
from pydantic import Field
from starlette.middleware.body_limit import RequestBodyLimitMiddleware

from .failure import Failure
from .service import ChatRequest, Options, Service
from .settings import Settings

MOST_QUERIES = 256
LARGEST_BODY_BYTES = 2_000_000


class BatchRequest(Options):
    queries: list[str] = Field(min_length=1, max_length=MOST_QUERIES)


def create_api(settings: Settings, replica: str = "") -> FastAPI:
    api = FastAPI(exception_handlers={Failure: _refusal, RequestValidationError: _bad_request})
    api.add_middleware(RequestBodyLimitMiddleware, max_body_size=LARGEST_BODY_BYTES)
    api.add_middleware(
        CORSMiddleware,
        allow_origins=settings.cors_origins,
        allow_credentials=True,
        allow_methods=["GET", "POST"],
        allow_headers=["*"],
        expose_headers=["X-Model", "X-Attempts", "X-Cache", "Retry-After"],
    )
    service = Service(settings)

    @api.get("/health")
    async def health() -> dict[str, str]:
        return {"status": "ok", "replica": replica}

    @api.get("/models")
    async def tiers() -> dict[str, Any]:
        return {"default": settings.default_tier, "tiers": settings.tiers}

    @api.get("/v1/models")
    async def models() -> dict[str, Any]:
        about = {"object": "model", "created": 0, "owned_by": "gateway"}
        return {"object": "list", "data": [{"id": name, **about} for name in settings.models]}

    @api.post("/chat")
    @api.post("/generate")
    @api.post("/v1/chat/completions")
    async def chat(request: ChatRequest) -> Response:
        if request.stream:
            events, headers = await service.stream(request)
            return StreamingResponse(events, headers=headers, media_type="text/event-stream")
        answer, headers = await service.whole(request)
        return _json(answer, 200, headers)

    @api.post("/batch")
    async def batch(request: BatchRequest) -> Response:
        service.tier(request)
        options = request.model_dump(exclude={"queries"}) | {"stream": False}
        places = asyncio.Semaphore(settings.batch_concurrency)

        async def answer(query: str) -> dict[str, Any]:
            messages = [{"role": "user", "content": query}]
            single = ChatRequest.model_validate(options | {"messages": messages})
            try:
                async with places:
                    reply, headers = await service.whole(single)
            except Failure as failure:
                return {"status": failure.status, "error": str(failure)}
            text = reply["choices"][0]["message"].get("content")
            about = {"model": headers["X-Model"], "usage": reply.get("usage")}
            return {"status": 200, "text": text, **about}

        results = await asyncio.gather(*map(answer, request.queries))
        failed = [result["status"] for result in results if result["status"] != 200]
        # 207 says "look at each result". With no success at all, the batch itself has failed.
        status = max(failed) if len(failed) == len(results) else 207 if failed else 200
        return _json({"total": len(results), "failed": len(failed), "results": results}, status)

    return api


async def _refusal(_request: Request, failure: Failure) -> Response:
    headers = {"X-Attempts": str(failure.attempts)}
    if failure.retry_after_s is not None:
        headers["Retry-After"] = str(math.ceil(failure.retry_after_s))
    return _json(failure.body(), failure.status, headers)


async def _bad_request(request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"][1:])) or "body"
    return await _refusal(request, Failure(400, f"{field}: {first['msg']}"))


def _json(body: Any, status: int, headers: dict[str, str] | None = None) -> Response:
    # Escaped, because half of a surrogate pair is valid JSON and is not valid UTF-8.
    return Response(json.dumps(body), status, headers, media_type="application/json")
