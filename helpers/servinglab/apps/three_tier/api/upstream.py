"""The only code that can send anything to the hosted upstream."""

import asyncio
import json
from typing import Any

import openai
from pydantic import BaseModel, ConfigDict, Field, StrictBool

from .failure import Failure
from .metrics import Metrics
from .settings import Settings

GENERAL = "general"
LABEL_TOKENS = 32


class Question(BaseModel):
    model_config = ConfigDict(extra="forbid")

    text: str = Field(min_length=0)  # A constraint also makes pydantic refuse broken Unicode.
    model: str = GENERAL  # or the name of one of our own
    regulated: StrictBool = True  # What nobody has cleared stays in the building.
    max_tokens: int | None = Field(None, ge=1)  # Without it, the upstream's own limit holds.


class Upstream:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        self._client = None
        if settings.upstream_url:
            if not settings.upstream_model:
                raise ValueError("APP_UPSTREAM_URL needs APP_UPSTREAM_MODEL too.")
            key, url = settings.upstream_key.get_secret_value(), str(settings.upstream_url)
            self._client = openai.AsyncOpenAI(base_url=url, api_key=key, max_retries=0)

    @property
    def configured(self) -> bool:
        return self._client is not None

    async def chat(self, question: Question, instruction: str, **options: Any) -> dict[str, Any]:
        # Checked here, at the door, so that no route or later fallback can forget to.
        if question.regulated:
            message = "Only the upstream can answer that, and the request is regulated."
            raise Failure(403, "regulated", message)
        said = [("system", instruction), ("user", question.text)]
        messages = [{"role": role, "content": content} for role, content in said]
        answer, usage = await self._send(messages, {"max_tokens": question.max_tokens} | options)
        about = {"model": self._settings.upstream_model, "version": None, "served_by": "upstream"}
        return about | answer | {"probability": None, "top": []} | self._bill(usage)

    async def label(self, question: Question, labels: list[str]) -> dict[str, Any]:
        """Stand in for one of our classifiers. The schema leaves the model only its labels."""
        schema = {"type": "object", "required": ["label"], "additionalProperties": False}
        schema["properties"] = {"label": {"type": "string", "enum": labels}}
        named = {"name": "label", "strict": True, "schema": schema}
        reply = await self.chat(
            question,
            f"Label the user's text as one of: {', '.join(labels)}. Answer in JSON.",
            response_format={"type": "json_schema", "json_schema": named},
            max_tokens=LABEL_TOKENS,
            temperature=0,
        )
        try:
            return reply | {"answer": labels[labels.index(json.loads(reply["answer"])["label"])]}
        except (ValueError, LookupError, TypeError):
            raise Failure(502, "upstream_failed", "The upstream gave no label.") from None

    async def close(self) -> None:
        if self._client:
            await self._client.close()

    async def _send(self, messages: Any, options: dict[str, Any]) -> tuple[dict[str, Any], Any]:
        if self._client is None:
            raise Failure(503, "upstream_failed", "No upstream is set. See APP_UPSTREAM_URL.")
        options = {name: value for name, value in options.items() if value is not None}
        try:
            async with asyncio.timeout(self._settings.upstream_deadline_s):
                reply = await self._client.chat.completions.create(
                    model=self._settings.upstream_model, messages=messages, **options
                )
            text, ending = reply.choices[0].message.content, reply.choices[0].finish_reason
            return {"answer": text or "", "cut_short": ending == "length"}, reply.usage
        except (TimeoutError, openai.APITimeoutError):
            raise Failure(504, "deadline", "The upstream did not answer in time.") from None
        except openai.APIStatusError as error:  # Its text can quote our key, so it stays here.
            status = 503 if error.status_code in (429, 503) else 502
            message = f"The upstream answered {error.status_code}."
            raise Failure(status, "upstream_failed", message) from None
        except openai.APIConnectionError:
            raise Failure(502, "upstream_failed", "The upstream cannot be reached.") from None
        except (AttributeError, LookupError, TypeError, ValueError):
            raise Failure(502, "upstream_failed", "The upstream's reply is not a chat.") from None

    def _bill(self, usage: Any) -> dict[str, Any]:
        if usage is None:
            return {"usage": None, "cost": None}
        tokens = {"input": usage.prompt_tokens, "output": usage.completion_tokens}
        prices = {"input": self._settings.input_price, "output": self._settings.output_price}
        cost = sum(tokens[side] * prices[side] for side in tokens) / 1e6
        self._metrics.upstream_cost.inc(cost)
        return {"usage": tokens, "cost": cost}
