# %% intro [markdown]
"""
# Who does what, vLLM or Serve?

vLLM generates: it batches requests and manages the KV cache of one copy of a model. Serve decides
how many copies run, gives each its GPU, and routes requests to them. Each has a queue, and the two
must agree. You will be able to:

- run vLLM's engine inside a deployment that the OpenAI SDK can call;
- see one default of Serve starve the engine, and change it;
- do the same job with `ray.serve.llm`.

Allow 40 minutes.
"""

# %% picture
import httpx
import pandas as pd

from servinglab import Endpoint, Request, plots, profile, run_load, start_ray, summarize

plots.two_queues_diagram()

# %% parameters tags=["parameters"]
MODEL = profile().model
QUICK = False

# %% start-text [markdown]
"""
## The engine in a constructor

As in chapter 06, a *deployment* is a class that Serve runs, a *replica* is one running copy of it,
and Serve's *proxy* passes HTTP requests to the replicas.

Ray finds a node's GPUs by itself, and `ray status` lists them. A replica that reserves
`num_gpus: 1` gets a card of its own, and sees no other. On a CPU the last column below shows 0, and
the replica reserves none.
"""

# %% start
cluster = start_ray("ray start --head --num-cpus 4")
cluster.nodes()

# %% source-text [markdown]
"""
Our deployment is one plain file, `servinglab/apps/vllm_chat.py`, which you can copy into a project.
Its constructor builds vLLM's asynchronous engine from `AsyncEngineArgs`. Those are the flags of
`vllm serve`, with underscores.
"""

# %% source
from servinglab import show_source, vllm_replica
from servinglab.apps import vllm_chat
from servinglab.apps.vllm_chat import VllmChat

show_source(vllm_chat.start_engine)

# %% args-text [markdown]
"""
`vllm_replica` supplies the engine's arguments and the replica's reservation for this machine. Many
examples add `trust_remote_code=True`. That lets a model's repository run its own Python in your
replica, so leave it out unless a model needs it and you have read that code.

An engine that you embed has smaller defaults than `vllm serve`: 128 requests and 2,048 tokens in
a step, even on a large GPU. If you need more, set `max_num_seqs` and `max_num_batched_tokens` here.
"""

# %% args
engine, actor = vllm_replica(MODEL)
print(engine)
print({name: actor[name] for name in ["num_cpus", "num_gpus"]})

# %% route-text [markdown]
"""
A plain deployment has only the routes that you write. Here a Pydantic model, `ChatRequest`, checks
the body's fields and their types. Left out, `temperature` is 1 and `max_tokens` is the rest of the
context, as in OpenAI's API.

The route puts the `messages` through the model's chat template to get tokens. A bare prompt
would skip the template. The route then makes `SamplingParams`, and gives the engine a request id, which must be unique.
"""

# %% route
show_source(VllmChat.func_or_class.chat, VllmChat.func_or_class.sampling)

# %% deploy
cluster.run(VllmChat.options(ray_actor_options=actor).bind(engine), name="chat")

# %% throttle-text [markdown]
"""
## Twenty users, five places

The route `/stats` reports the largest batch that the engine has run.

**Predict.** Twenty users arrive together, and vLLM has room for all of them. How large will its
batch be?
"""


# %% measure
def twenty_users(url: str) -> pd.DataFrame:
    chats = [[{"role": "user", "content": f"Tell me story {n}."}] for n in range(40)]
    requests = [Request(chat, profile().answer_tokens) for chat in chats]
    return run_load(Endpoint(url, MODEL), requests[:20], concurrency=20, warmup=requests[20:25])


# %% throttled
runs = {"max_ongoing_requests=5": twenty_users(cluster.url)}

# %% throttled-peak tags=["nbval-check-output"]
httpx.get(f"{cluster.url}/stats").json()["peak_running"]

# %% lift-text [markdown]
"""
Five. Serve gives a replica at most `max_ongoing_requests`, and holds the rest in the proxy, where
vLLM cannot see them. So the engine's own metrics show no queue, and all looks well. We lift the
limit, which starts a new replica.
"""

# %% lift
lifted = VllmChat.options(ray_actor_options=actor, max_ongoing_requests=64)
cluster.run(lifted.bind(engine), name="chat")
runs["max_ongoing_requests=64"] = twenty_users(cluster.url)
httpx.get(f"{cluster.url}/stats").json()["peak_running"]

# %% lift-plot
plots.timeline(runs)

# %% sdk-text [markdown]
"""
In the upper run the users go in five at a time, and the orange bars are mostly time in Serve's
queue. In the lower run they share the engine's steps. Set the limit to at least the batch that the
engine can run, its `max_num_seqs`.

## Is it really OpenAI's API?

The test is whether the unmodified SDK works: the model list, an answer, its finish reason and its
token counts.
"""

# %% sdk
from openai import APIStatusError, OpenAI

client = OpenAI(base_url=f"{cluster.url}/v1", api_key="unused")
ask = {"model": client.models.list().data[0].id, "temperature": 0, "max_tokens": 24}
ask["messages"] = [{"role": "user", "content": "Why is the sky blue?"}]
reply = client.chat.completions.create(**ask)
reply.choices[0].message.content, reply.choices[0].finish_reason, reply.usage.total_tokens

# %% errors-text [markdown]
"""
Errors belong to the API too. The SDK chooses its exception by the status code.
"""

# %% errors tags=["nbval-check-output"]
for mistake in [{"model": "gpt-0"}, {"max_tokens": 1_000_000}, {"temperature": -1}]:
    try:
        client.chat.completions.create(**ask | mistake)
    except APIStatusError as error:
        print(mistake, error.status_code, type(error).__name__)

# %% stream-text [markdown]
"""
## Streaming

A stream is a series of **server-sent events**. Each is `data: `, some JSON and a blank line, and the
last is `[DONE]`. The deployment yields them from an asynchronous generator. Every event passes
through the proxy, which costs CPU, so tokens that come in quick succession share one event.

By default each output of the engine holds **all** the text so far, so every event would repeat the
earlier ones. That is why `sampling`, above, sets `output_kind` to `DELTA`: only the new text.
"""

# %% stream
import re

raw = httpx.post(f"{cluster.url}/v1/chat/completions", json=ask | {"stream": True}, timeout=60)
for event in raw.text.strip().split("\n\n"):
    print(re.sub(r'"id".*"delta"', '… "delta"', event))

# %% leave-text [markdown]
"""
**Predict.** A user asks for 1,500 tokens, and closes the tab after the first event. How many does
the engine generate?
"""

# %% leave
import time

before = httpx.get(f"{cluster.url}/stats").json()["generated_tokens"]
long = ask | {"max_tokens": 1500, "stream": True, "extra_body": {"ignore_eos": True}}
with client.chat.completions.create(**long) as stream:
    next(stream)

# %% leave-count
while (stats := httpx.get(f"{cluster.url}/stats").json())["running"]:
    time.sleep(0.1)
stats["generated_tokens"] - before

# %% llm-text [markdown]
"""
Hardly any. Serve cancels the handler when its client leaves, and the engine then drops the request.
Without that, abandoned answers would fill the batch.

## The ready-made way

`ray.serve.llm` ships a deployment like ours. You describe the model, and `build_openai_app` returns
the application. On a CPU it must be told not to wait for a GPU.
"""

# %% llm-import
import os

os.environ["VLLM_LOGGING_LEVEL"] = "ERROR"
from ray.serve.llm import LLMConfig, build_openai_app

# %% llm-config
config = LLMConfig(
    model_loading_config={"model_id": MODEL, "model_source": MODEL},
    engine_kwargs={name: value for name, value in engine.items() if name != "model"},
    runtime_env=actor["runtime_env"],
    placement_group_config=None if actor["num_gpus"] else {"bundles": [{"CPU": 1}]},
    deployment_config={"num_replicas": 1},
)

# %% llm
cluster.delete("chat")
cluster.run(build_openai_app({"llm_configs": [config]}), name="ready-made")
runs["ray.serve.llm"] = twenty_users(cluster.url)
{
    name: settings["max_ongoing_requests"]
    for name, settings in cluster.settings("ready-made").items()
}

# %% direct-text [markdown]
"""
It has two deployments, one for HTTP and one for the engine, and it has lifted the limit on both.

## What does Serve cost?

We stop the cluster, and send the same load to a bare `vllm serve`.
"""

# %% stop
cluster.stop()

# %% direct
from servinglab import start_vllm

if not QUICK:
    with start_vllm(f"vllm serve {MODEL} --max-model-len 2048", quiet=True) as server:
        runs["vllm serve"] = twenty_users(server.url)

# %% compare
table = pd.DataFrame({name: summarize(run) for name, run in runs.items()}).T
table[["failed", "tokens_per_s", "ttft_p95", "latency_p95"]].round(2)

# %% takeaways [markdown]
"""
These runs are short, so small differences are noise. Serve never makes one replica faster, and on a
CPU its proxy takes time from the very cores that run the model. `ray.serve.llm` also passes every
answer through its second deployment. You pay that for what one `vllm serve` cannot do: several
replicas and models behind one address, across machines.

To launch our deployment from a terminal on your cluster's head, copy its file and run these.
`serve run` has no `--port`, so the port is chosen when Serve starts.

```bash
serve start --http-host 127.0.0.1 --http-port 8100
serve run vllm_chat:build model=HuggingFaceTB/SmolLM2-360M-Instruct num_gpus=1
```

## Takeaways

- vLLM batches inside one replica. Serve routes between replicas, and assigns their GPUs.
- The default `max_ongoing_requests` caps the engine's batch at five. Raise it.
- Compatibility includes errors, usage, finish reasons and disconnects. Test them with the SDK.
- Start with `ray.serve.llm`. Write your own deployment when you need routes or logic that it lacks.

In the lab you write the stream yourself, and set both of Serve's limits.
"""
