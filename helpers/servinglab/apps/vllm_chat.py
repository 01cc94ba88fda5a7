"""vLLM's asynchronous engine in a Serve deployment, speaking OpenAI's chat API.

serve run vllm_chat:build model=HuggingFaceTB/SmolLM2-135M-Instruct max_model_len=2048
"""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any, Literal

import yaml
from fastapi import FastAPI, HTTPException, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse, Response, StreamingResponse
from pydantic import BaseModel, ConfigDict, Field, model_validator
from ray import serve
from starlette.exceptions import HTTPException as AnyHTTPException

MOST_CHARACTERS = 1_000_000

api = FastAPI()


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: str | list[TextPart]

    def plain(self) -> dict[str, str]:
        parts = self.content
        text = parts if isinstance(parts, str) else "\n".join(part.text for part in parts)
        return {"role": "system" if self.role == "developer" else self.role, "content": text}


Stop = Annotated[str, Field(min_length=1)]


class ChatRequest(BaseModel):
    # A field that we do not implement, such as `tools`, is refused and not ignored.
    model_config = ConfigDict(extra="forbid")

    model: str
    messages: list[Message] = Field(min_length=1)
    max_tokens: int | None = Field(None, ge=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    temperature: float = Field(1, ge=0, le=2)
    top_p: float = Field(1, gt=0, le=1)
    presence_penalty: float = Field(0, ge=-2, le=2)
    frequency_penalty: float = Field(0, ge=-2, le=2)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: Stop | list[Stop] | None = None
    n: Literal[1] = 1
    user: str | None = None
    stream: bool = False
    stream_options: dict[str, bool] | None = None
    ignore_eos: bool = False  # vLLM's own, for load tests

    @model_validator(mode="before")
    @classmethod
    def null_is_the_default(cls, body: Any) -> Any:
        return {k: v for k, v in body.items() if v is not None} if isinstance(body, dict) else body


@api.exception_handler(AnyHTTPException)
async def as_openai_error(_request: Request, error: AnyHTTPException) -> Response:
    return JSONResponse(error_body(error.status_code, error.detail), error.status_code)


@api.exception_handler(RequestValidationError)
async def as_bad_request(_request: Request, error: RequestValidationError) -> Response:
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"][1:]))
    body = error_body(400, f"{field}: {first['msg']}", param=field)
    return Response(json.dumps(body), 400, media_type="application/json")


def error_body(status: int, message: str, param: str | None = None) -> dict[str, Any]:
    kind = "invalid_request_error" if status < 500 else "server_error"
    code = "model_not_found" if message.startswith("The model") else None
    return {"error": {"message": message, "type": kind, "param": param, "code": code}}


def event(body: dict[str, Any]) -> str:
    return f"data: {json.dumps(body)}\n\n"


def usage(prompt_tokens: int, completion_tokens: int) -> dict[str, int]:
    counts = {"prompt_tokens": prompt_tokens, "completion_tokens": completion_tokens}
    return counts | {"total_tokens": prompt_tokens + completion_tokens}


def step_counter(counts: dict[str, int]) -> Any:
    """A logger that vLLM calls after each step of its engine."""
    from vllm.v1.metrics.loggers import StatLoggerBase

    class StepCounter(StatLoggerBase):  # type: ignore[misc]
        def __init__(self, *_config: Any) -> None:
            pass

        def log_engine_initialized(self) -> None:
            pass

        def record(self, scheduler_stats: Any, iteration_stats: Any, **_more: Any) -> None:
            if scheduler_stats:
                counts["peak_running"] = max(
                    counts["peak_running"], scheduler_stats.num_running_reqs
                )
            if iteration_stats:
                counts["generated_tokens"] += iteration_stats.num_generation_tokens

    return StepCounter


def start_engine(engine_args: dict[str, Any], counts: dict[str, int]) -> Any:
    from vllm import AsyncEngineArgs
    from vllm.v1.engine.async_llm import AsyncLLM

    arguments = AsyncEngineArgs(**engine_args)
    return AsyncLLM.from_engine_args(arguments, stat_loggers=[step_counter(counts)])


# Serve pickles the class here, so all that it uses must be defined above.
@serve.deployment(logging_config={"enable_access_log": False})
@serve.ingress(api)
class VllmChat:
    def __init__(self, engine_args: dict[str, Any], stream_interval_s: float = 0.2) -> None:
        self.model = engine_args["model"]
        self.stream_interval_s = stream_interval_s
        self.counts = {"running": 0, "peak_running": 0, "generated_tokens": 0}
        self.engine = start_engine(engine_args, self.counts)

    def __del__(self) -> None:
        """Serve calls this when it stops the replica. The next one needs the GPU's memory."""
        if hasattr(self, "engine"):
            self.engine.shutdown()

    async def check_health(self) -> None:
        """Serve calls this, and replaces the replica if its engine has died."""
        await self.engine.check_health()

    @api.get("/v1/models")
    async def models(self) -> dict[str, Any]:
        model = {"id": self.model, "object": "model", "created": 0, "owned_by": "vllm"}
        return {"object": "list", "data": [model]}

    @api.get("/stats")
    async def stats(self, reset: bool = False) -> dict[str, int]:
        """This replica's engine, by its scheduler's counts. `reset` starts a new peak."""
        counts = self.counts | {
            "running": self.engine.output_processor.get_num_unfinished_requests()
        }
        if reset:
            self.counts["peak_running"] = 0
        return counts

    @api.post("/v1/chat/completions")
    async def chat(self, request: ChatRequest) -> Response:
        if request.model != self.model:
            raise HTTPException(404, f"The model {request.model[:200]!r} does not exist.")
        prompt = await asyncio.to_thread(self.tokenize, request.messages)
        sampling = self.sampling(request, len(prompt))
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time())}
        head["model"] = self.model
        # If the client leaves, Serve cancels this call, and the generator aborts its request.
        outputs = self.engine.generate({"prompt_token_ids": prompt}, sampling, head["id"])
        if request.stream:
            counted = bool((request.stream_options or {}).get("include_usage"))
            events = self.events(outputs, head, len(prompt) if counted else None)
            return StreamingResponse(events, media_type="text/event-stream")
        return JSONResponse(await self.whole(outputs, head, len(prompt)))

    def tokenize(self, messages: list[Message]) -> list[int]:
        plain = [message.plain() for message in messages]
        if sum(len(message["content"]) for message in plain) > MOST_CHARACTERS:
            raise HTTPException(400, f"The messages have more than {MOST_CHARACTERS} characters.")
        try:
            tokens = self.engine.get_tokenizer().apply_chat_template(
                plain, add_generation_prompt=True, tokenize=True, return_dict=False
            )
        except Exception as error:  # A model's template may raise anything for an order of roles.
            raise HTTPException(400, f"The messages cannot be used: {error}") from None
        return list(tokens)

    def sampling(self, request: ChatRequest, prompt_tokens: int) -> Any:
        from vllm.sampling_params import RequestOutputKind, SamplingParams

        limit = self.engine.model_config.max_model_len
        wanted = request.max_completion_tokens or request.max_tokens
        if prompt_tokens + (wanted or 1) > limit:
            sizes = f"{prompt_tokens} in the messages and {wanted or 1} for the answer"
            raise HTTPException(400, f"The context holds {limit} tokens. You asked for {sizes}.")
        same_names = {"temperature", "top_p", "presence_penalty", "frequency_penalty"}
        return SamplingParams(
            max_tokens=wanted or limit - prompt_tokens,
            output_kind=RequestOutputKind.DELTA if request.stream else RequestOutputKind.FINAL_ONLY,
            **request.model_dump(include={*same_names, "seed", "stop", "ignore_eos"}),
        )

    async def whole(self, outputs: Any, head: dict[str, Any], prompt_tokens: int) -> Any:
        try:
            answer = [output async for output in outputs][-1].outputs[0]
        except Exception as error:
            raise HTTPException(500, f"The engine failed: {type(error).__name__}") from error
        message = {"role": "assistant", "content": answer.text}
        choice = {"index": 0, "message": message, "finish_reason": answer.finish_reason}
        counts = usage(prompt_tokens, len(answer.token_ids))
        return head | {"object": "chat.completion", "choices": [choice], "usage": counts}

    async def events(
        self, outputs: Any, head: dict[str, Any], prompt_tokens: int | None
    ) -> AsyncIterator[str]:
        head = head | {"object": "chat.completion.chunk"}
        generated, text, sent_at = 0, "", 0.0
        try:
            async with aclosing(outputs):
                async for output in outputs:
                    piece = output.outputs[0]
                    generated, text = generated + len(piece.token_ids), text + piece.text
                    # Each event is a hop through Serve, so tokens that come quickly share one.
                    if output.finished or time.monotonic() > sent_at + self.stream_interval_s:
                        delta = {"content": text} | ({} if sent_at else {"role": "assistant"})
                        choice = {"index": 0, "delta": delta, "finish_reason": piece.finish_reason}
                        text, sent_at = "", time.monotonic()
                        yield event(head | {"choices": [choice]})
        except Exception as error:  # The status 200 has been sent, so the error is an event.
            yield event(error_body(500, f"The engine failed: {type(error).__name__}"))
            return
        if prompt_tokens is not None:
            yield event(head | {"choices": [], "usage": usage(prompt_tokens, generated)})
        yield "data: [DONE]\n\n"


def build(args: dict[str, Any]) -> serve.Application:
    """For `serve run` and YAML: `args` go to the engine. A command line gives them as text."""
    engine_args = {k: yaml.safe_load(v) if isinstance(v, str) else v for k, v in args.items()}
    gpus = engine_args.pop("num_gpus", 0)
    options = {"max_ongoing_requests": 256, "ray_actor_options": {"num_gpus": gpus}}
    return VllmChat.options(**options).bind(engine_args)  # type: ignore[attr-defined]
