"""Checks that the service answers a chat, whole and streamed: smoke_test.py [URL]"""

import os

from http_calls import call, when_ready

key = os.environ.get("VLLM_API_KEY", "")
model = when_ready("/v1/models", token=key)["data"][0]["id"]
chat = {"model": model, "messages": [{"role": "user", "content": "Name a colour."}]}
chat |= {"max_tokens": 8, "temperature": 0}
text = call("/v1/chat/completions", chat, token=key)["choices"][0]["message"]["content"]
assert text.strip(), "The answer is empty."
stream = call("/v1/chat/completions", chat | {"stream": True}, token=key)
assert stream.strip().endswith(b"data: [DONE]"), stream
print(f"ok: {model} says {text!r}")
