# %% intro [markdown]
"""
# Lab 07: Both ends of a stream

You will write a stream that the OpenAI SDK accepts, read one properly, and let the engine batch.
Replace each `...`, run the cell, and run the check below it.

Allow 30 minutes.
"""

# %% imports
import json
from collections.abc import AsyncIterator

from openai import OpenAI

from servinglab import profile, start_ray, vllm_replica
from servinglab.apps.vllm_chat import VllmChat
from servinglab.checks import vllm_behind_serve as check

# %% parameters tags=["parameters"]
MODEL = profile().model

# %% start
cluster = start_ray("ray start --head --num-cpus 4")
engine, actor = vllm_replica(MODEL)
cluster.run(
    VllmChat.options(ray_actor_options=actor).bind(engine), name="chat", route_prefix="/chat"
)
client = OpenAI(base_url=f"{cluster.url}/chat/v1", api_key="unused", max_retries=0)

# %% events-text [markdown]
"""
## 1. Write the stream

Yield one server-sent event for each piece of text, and then the event that ends a stream. `chunk`
makes the dictionary that an event carries. The check deploys your generator and reads it with the
SDK.
"""


# %% events
def chunk(text: str) -> dict:
    return {
        "object": "chat.completion.chunk",
        "choices": [{"index": 0, "delta": {"content": text}}],
    }


async def events(pieces: list[str]) -> AsyncIterator[str]:
    # begin answer
    for piece in pieces:
        yield f"data: {json.dumps(chunk(piece))}\n\n"
    yield "data: [DONE]\n\n"
    # end answer


# %% events-check tags=["check"]
check.events(events, cluster)

# %% usage-text [markdown]
"""
## 2. Count what you pay for

Stream an answer to `messages`, with at most 40 tokens, and return how many tokens it had. An event
may hold several tokens. Look up `stream_options` in the SDK.
"""


# %% usage
def streamed_tokens(messages: list[dict]) -> int:
    # begin answer
    options = {"stream": True, "stream_options": {"include_usage": True}}
    stream = client.chat.completions.create(
        model=MODEL, messages=messages, max_tokens=40, **options
    )
    return list(stream)[-1].usage.completion_tokens
    # end answer


# %% usage-check tags=["check"]
check.streamed_tokens(streamed_tokens, cluster)

# %% preview-text [markdown]
"""
## 3. Stop when you have enough

`request` holds the SDK's keywords for a very long streamed answer. Return its first 20 characters,
and make the engine stop generating the rest.
"""


# %% preview
def preview(request: dict) -> str:
    # begin answer
    text = ""
    with client.chat.completions.create(**request) as stream:
        while len(text) < 20:
            text += next(stream).choices[0].delta.content
    return text[:20]
    # end answer


# %% preview-check tags=["check"]
check.preview(preview, cluster, MODEL)

# %% limits-text [markdown]
"""
## 4. Batch twelve, and refuse a flood

Return keywords for `VllmChat.options`. Twelve users must all be in the engine's batch together. When
eighty arrive at once, some must be refused with a 503, and not left to wait. For that you need
`max_queued_requests`, the most that may wait in the proxy. The check starts a new replica.
"""


# %% limits
def limits() -> dict:
    # begin answer
    return {"max_ongoing_requests": 16, "max_queued_requests": 16}
    # end answer


# %% limits-check tags=["check"]
check.limits(limits, cluster, MODEL)

# %% end [markdown]
"""
So far every replica has run on one node. In the next chapter there are several, and one dies.
"""

# %% stop
cluster.stop()
