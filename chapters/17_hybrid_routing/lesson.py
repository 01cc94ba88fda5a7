# %% intro [markdown]
"""
# Which requests may leave the building?

Your own models know your business. A hosted language model knows a little of everything, and runs
on someone else's machines. Most products use both. You will be able to:

- call a hosted API, price a request, and find out why access fails;
- route between Triton and that API, and prove that regulated data stayed at home;
- spread the load over two Triton servers, and lose one;
- work out the traffic at which your own servers become cheaper.

Allow 45 minutes.
"""

# %% picture
import secrets
import shlex

import httpx
import pandas as pd

from servinglab import plots, pretrained_repository, profile, start_app, start_triton

plots.routing_diagram()

# %% parameters tags=["parameters"]
MODEL = profile().model
REPOSITORY = "models_17"
QUICK = False

# %% upstream-text [markdown]
"""
## The upstream

The **upstream** is any hosted API that speaks OpenAI's protocol. A real vLLM plays it here. It wants
a key, as a provider would, and unlike a provider it lets us read its counters.
"""

# %% upstream
from servinglab import start_vllm

key = secrets.token_hex(16)
flags = f"--served-model-name hosted --api-key {key} --enable-request-id-headers"
upstream = start_vllm(
    f"vllm serve {MODEL} --max-model-len 2048 --kv-cache-memory-bytes 512M {flags}"
)

# %% sdk
from openai import OpenAI

client = OpenAI(base_url=f"{upstream.url}/v1", api_key=key, timeout=60, max_retries=0)
system = {"role": "system", "content": "You are a hotel's help desk. Answer briefly."}
user = {"role": "user", "content": "What should I pack for a rainy weekend?"}
answer = client.chat.completions.create(
    model="hosted", messages=[system, user], max_tokens=48, temperature=0
)
print(answer.choices[0].message.content, answer._request_id, sep="\n\n")

# %% price-text [markdown]
"""
Log the request id: it is what a provider's support will ask for. `usage` is what you pay for.
Providers price **input and output tokens separately**, and output usually costs several times as
much. These prices are made up, in dollars for a million tokens.
"""

# %% price
INPUT_PRICE, OUTPUT_PRICE, usage = 0.5, 2.0, answer.usage
cost = (usage.prompt_tokens * INPUT_PRICE + usage.completion_tokens * OUTPUT_PRICE) / 1e6
print(
    f"{usage.prompt_tokens} in, {usage.completion_tokens} out: ${1e6 * cost:.0f} for a million such requests"
)
print(f"with the input price for both: ${usage.total_tokens * INPUT_PRICE:.0f}")

# %% access-text [markdown]
"""
## Why can I not get in?

When a call fails, try `GET /v1/models` first. It needs the same network and the same key, and costs
no tokens. Our vLLM never answers 403, so the fault proxy of chapter 11 supplies that one. Once it is
stopped, its port also gives us an address where nobody listens.

**Predict.** Which of these get an HTTP status at all?
"""

# %% probe
from servinglab import start_fault_proxy


def probe(base_url: str, key: str, proxy: str | None = None) -> int | str:
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    try:
        return httpx.get(f"{base_url}/models", headers=headers, proxy=proxy, timeout=10).status_code
    except httpx.TransportError as error:
        return type(error).__name__


# %% access
base = f"{upstream.url}/v1"
found = {
    "right key": probe(base, key),
    "wrong key": probe(base, "sk-old"),
    "no key": probe(base, ""),
}
found["no /v1"] = probe(upstream.url, key)
with start_fault_proxy(upstream.url) as gate:
    gate.inject(status=403)
    found["forbidden"] = probe(f"{gate.url}/v1", key)
found |= {"no server": probe(f"{gate.url}/v1", key), "dead proxy": probe(base, key, proxy=gate.url)}

# %% access-result tags=["nbval-check-output"]
for case, result in found.items():
    print(f"{case:11}{result}")

# %% access-read [markdown]
"""
| Result | Means | Look at |
|:-|:-|:-|
| 200 | The network and the key are good | Whether your model's name is in the list |
| 401 | It does not know you | A wrong, expired or unset key. They look alike, so check that the variable is set. |
| 403 | It knows you, and refuses | The key's permissions, your region, or a company proxy's rules |
| 404 | Wrong path | The base URL, which usually ends in `/v1` |
| 429 or 5xx | Your quota, or their trouble | `Retry-After`, and chapter 11 |
| No status | You never reached it | DNS, a firewall, and `HTTPS_PROXY` |

Many companies send outgoing calls through a proxy. `HTTPS_PROXY` gives its address, and `NO_PROXY`
lists the hosts that skip it. A dead proxy looks just like a dead server. The SDK obeys both
variables without saying so, which is why a call can work in one shell and fail in the next.

## One door, two destinations

The service of chapter 15 has one more route, `/ask`. A request names one of our own models, or
`general`. It also says whether it is **regulated**: whether its data, such as a patient's notes,
must by law or contract stay on your own machines. The rule is that a regulated request never goes
upstream.

We give the service the upstream, and two Triton servers that we come back to later.
"""

# %% tritons
models = pretrained_repository(REPOSITORY, "sentiment")
repository = shlex.quote(str(models))
command = f"tritonserver --model-repository {repository}"
first, second = (start_triton(command, name=name, quiet=True) for name in ["Triton 1", "Triton 2"])

# %% app
own = {"APP_TRITON": f"ipv4:{first.grpc_address},{second.grpc_address}", "APP_REPOSITORY": models}
hosted = {"APP_UPSTREAM_URL": base, "APP_UPSTREAM_MODEL": "hosted", "APP_UPSTREAM_KEY": key}
prices = {"APP_INPUT_PRICE": INPUT_PRICE, "APP_OUTPUT_PRICE": OUTPUT_PRICE}
app = start_app(own | hosted | prices, quiet=True)

# %% source
from servinglab import show_source
from servinglab.apps.three_tier.api.service import Service
from servinglab.apps.three_tier.api.upstream import Upstream

show_source(Service.ask, Upstream.chat)

# %% routes-text [markdown]
"""
The rule is enforced in the only function that can reach the upstream, so a route added next year
cannot forget it. It also **fails closed**: a request that does not say `"regulated": false` counts as
regulated.

We do not take the service's word for where a request went. `routes` sends each kind of request, and
reads the upstream's own count of HTTP requests before and after.
"""


# %% routes
def received() -> int:
    return int(upstream.metrics()["http_requests_total"])


def routes() -> None:
    for model in ["sentiment", "general"]:
        for mark in [{"regulated": False}, {"regulated": True}, {}]:
            before = received()
            body = {"model": model, "text": "The clinic was wonderful.", "max_tokens": 8, **mark}
            reply = app.client.post("/ask", json=body)
            outcome = reply.json().get("served_by") or reply.json()["error"]["code"]
            print(
                f"{model:10}{mark!s:21}{reply.status_code} {outcome:12} upstream +{received() - before}"
            )


# %% routes-up tags=["nbval-check-output"]
routes()

# %% balance-text [markdown]
"""
## Two Tritons, and then one

The target `ipv4:A,B` gives gRPC both addresses, and the channel option `round_robin` makes it take
them in turn. Without that option it would use only the first. In a cluster, a DNS name with several
addresses does the same.

**Predict.** Eight users keep asking, and we kill the second server in mid-run. How many requests
fail?
"""

# %% balance
import asyncio

from servinglab import run_load_async

private = [{"model": "sentiment", "text": "The clinic was wonderful.", "regulated": True}] * 100_000
seconds, before = 2 if QUICK else 4, received()
with first.watch() as one, second.watch() as two:
    load = asyncio.create_task(
        run_load_async(app.endpoint("/ask"), private, concurrency=8, duration=2 * seconds)
    )
    await asyncio.sleep(seconds)
    await asyncio.to_thread(second.kill)
    results = await load

# %% balance-plot
counter = "nv_inference_request_success_total"
plots.lines({"Triton 1": one.frame[counter], "Triton 2": two.frame[counter]}, "answered")

# %% balance-result tags=["nbval-check-output"]
print("both answered:", one.increase(counter) > 0 and two.increase(counter) > 0)
print("failed:", int((~results.ok).sum()), "| reached the upstream:", received() - before)

# %% down-text [markdown]
"""
While both servers live they share the load, so one line hides the other. Then Triton 2's line ends,
and Triton 1 takes over. Balancing alone would have lost the requests that were inside the dead
server. The service tries those again, which is safe because inference changes nothing. Here both
servers share the same cores, so the survivor speeds up. On separate machines it could not: two
servers protect you only while one can carry the whole load.

## And then none

We note Triton's answers to a few reviews, and kill the first server too.

**Predict.** Which rows of the earlier table of routes change?
"""

# %% reviews
reviews = [
    "I loved every minute.",
    "Dirty, loud and overpriced.",
    "Not bad at all.",
    "I will never come back.",
]
reviews += ["The staff went out of their way for us.", "The view was the only good thing."]


def judge() -> pd.DataFrame:
    bodies = [{"model": "sentiment", "text": text, "regulated": False} for text in reviews]
    replies = [app.client.post("/ask", json=body).raise_for_status() for body in bodies]
    rows = [
        {"answer": r.json()["answer"], "ms": round(1000 * r.elapsed.total_seconds())}
        for r in replies
    ]
    return pd.DataFrame(rows, index=reviews)


at_home = judge()

# %% routes-down tags=["nbval-check-output"]
first.kill()
routes()

# %% fallback-text [markdown]
"""
A request that may leave **falls back**: the upstream is asked to pick one of the same labels. A regulated one
gets a 503, and the upstream's count does not move. For such data, no answer is the right answer.

A fallback is a different model, so test it before you need it.
"""

# %% fallback
pd.concat({"triton": at_home, "fallback": judge()}, axis=1)

# %% even-text [markdown]
"""
Read both columns, because your own model makes mistakes too. Our stand-in for the upstream is tiny,
and a provider's model would do better. But it would still differ from yours, which is why every
reply carries `served_by`. The times compare a classifier with a language model, both on this
machine. They say nothing about self-hosting against a provider, and neither does any published
figure that compares two different models.

## When is your own server cheaper?

An upstream charges by the token. A server charges by the hour, busy or not, and someone has to look
after it. The chart uses the token counts of our first request, and assumes even traffic and a model
of your own that is good enough. Take a server's capacity from a load test, as in chapter 03.
"""

# %% even
from servinglab import widgets

widgets.break_even(usage.prompt_tokens, usage.completion_tokens)

# %% choose-text [markdown]
"""
The dotted line marks the **break-even** point. Each step in the blue line is one more server, and
until that one is busy the upstream can be cheaper again. Lower the capacity until the lines no longer cross:
then no amount of traffic pays for self-hosting. Peaks and a spare server move the crossing further
to the right. And cost is only one row of the comparison:

| | Your own servers | A hosted upstream |
|:-|:-|:-|
| Latency | No trip over the internet, and yours to tune | The network, and a queue that you cannot see |
| Cost | Fixed, and low per request when busy | Nothing when idle, and grows with every token |
| Models | Any that you can run, your own included | The provider's, which may change or be retired |
| Effort | Upgrades, monitoring and being on call | A key and a bill |
| Data | Stays with you | Leaves, under a contract |

Most products grow through three stages, and should stop at the first that is enough:

| Stage | Suits |
|:-|:-|
| 1. The upstream alone | A quick launch, with no GPUs and no regulated data |
| 2. Triton, with the upstream as fallback | Models or GPUs of your own. A regulated sector starts here, without the fallback. |
| 3. Several Tritons, balanced, and scaled on queue length | Heavy traffic, or sites at the edge that must work offline |
"""

# %% stop
for server in [app, first, second, upstream]:
    server.stop()

# %% takeaways [markdown]
"""
## Takeaways

- Enforce a data rule at the exit, fail closed, and prove it from the other side's count. Test it with
  your own servers down, because that is when a fallback leaks.
- Price input and output tokens separately.
- `GET /v1/models` tells a key problem from a network problem at no cost.
- Surviving a server's death takes balancing, a retry and spare capacity.

The folder `models_17` holds about 250 MB, and can be deleted. In the lab you write the router.
"""
