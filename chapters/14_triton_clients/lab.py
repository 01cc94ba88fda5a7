# %% intro [markdown]
"""
# Lab 14: Call it, give up on it, protect it

This lab's model, `sleepy`, is as slow as you ask. It takes a float32 tensor `seconds` of shape
batch × 1, sleeps that long, and returns the same values as `slept`. Replace each `...`, run the
cell, and run the check below it.

Allow 30 minutes.
"""

# %% imports
import asyncio

import numpy as np
import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio

from servinglab.checks import triton_clients as check

# %% parameters tags=["parameters"]
DEADLINE_SECONDS = 1.0

# %% start
server = check.start()

# %% json-text [markdown]
"""
## 1. No client library

Any language can post JSON to `/v2/models/sleepy/infer`. The body has a list called `inputs`, with
one object for each tensor: its `name`, `shape`, `datatype` and `data`. Return that body, as a dict,
for the array `seconds`.
"""


# %% json
def json_body(seconds: np.ndarray) -> dict:
    # begin answer
    tensor = {"name": "seconds", "shape": list(seconds.shape), "datatype": "FP32"}
    return {"inputs": [tensor | {"data": seconds.tolist()}]}
    # end answer


# %% json-check tags=["check"]
check.json_body(json_body, server)

# %% deadline-text [markdown]
"""
## 2. Give up in time

Call `model` over gRPC with the ready-made `inputs`, and return the array `slept`. If there is no
answer within `DEADLINE_SECONDS`, return the text `"too late"`. Any other error must reach the
caller: hiding it would make a wrong model name look like a slow server.
"""


# %% deadline
def ask(client: triton.InferenceServerClient, model: str, inputs: list) -> np.ndarray | str:
    # begin answer
    try:
        return client.infer(model, inputs, client_timeout=DEADLINE_SECONDS).as_numpy("slept")
    except triton.InferenceServerException as error:
        if error.status() == "StatusCode.DEADLINE_EXCEEDED":
            return "too late"
        raise
    # end answer


# %% deadline-check tags=["check"]
check.deadline(ask, server)

# %% together-text [markdown]
"""
## 3. All at once

`gathering` is the same model with dynamic batching. Each item of `requests` is the `inputs` of one
call. Make the calls so that the server can batch them, and return their `slept` arrays as a list,
in the same order.
"""


# %% together
async def ask_all(client: triton_aio.InferenceServerClient, requests: list) -> list:
    # begin answer
    calls = [client.infer("gathering", inputs, client_timeout=30) for inputs in requests]
    replies = await asyncio.gather(*calls)
    return [reply.as_numpy("slept") for reply in replies]
    # end answer


# %% together-check tags=["check"]
check.together(ask_all, server)

# %% shed-text [markdown]
"""
## 4. Shed load

Twenty requests arrive together. The model takes them one at a time, for 0.25 s each, so the last
would be answered after five seconds. Make the server answer between three and six of them, and refuse all the
others **at once**, so that their callers can try elsewhere.

Return the block to add to its config. The check supplies the rest, with a `max_batch_size` of 1.
"""


# %% shed
def protection() -> str:
    # begin answer
    return "dynamic_batching { default_queue_policy { max_queue_size: 4 } }"
    # end answer


# %% shed-check tags=["check"]
check.shed_load(protection(), server)

# %% end [markdown]
"""
A quick refusal is kinder than a late answer that nobody is waiting for any more.
"""

# %% stop
server.stop()
