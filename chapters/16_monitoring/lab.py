# %% intro [markdown]
"""
# Lab 16: Ask Prometheus

The start cell runs FastAPI, Triton, vLLM and Prometheus, and sends them some traffic. Each check
puts your query to Prometheus at several moments of that traffic. Use a window of `[5s]` wherever you
need one, and return **one** series. Replace each `...`, run the cell, and run the check below it.

Allow 35 minutes.
"""

# %% imports
from servinglab import profile
from servinglab.checks import monitoring as check

# %% parameters tags=["parameters"]
MODEL = profile().model

# %% start
stack = check.start(MODEL)

# %% explore-text [markdown]
"""
Try any query like this. `stack.busy` is a moment in the middle of the traffic.
"""

# %% explore
stack.prometheus.query("app_requests_total", at=stack.busy)

# %% throughput-text [markdown]
"""
## 1. Throughput

How many requests a second did `/classify/text` answer **successfully**? Some callers sent an empty
text, and some read their history. The counter is `app_requests_total`.
"""


# %% throughput
def throughput() -> str:
    # begin answer
    return 'sum(rate(app_requests_total{route="/classify/text", status="200"}[5s]))'
    # end answer


# %% throughput-check tags=["check"]
check.throughput(throughput(), stack)

# %% p99-text [markdown]
"""
## 2. P99

What was the P99 latency of `/classify/text`, in seconds? The histogram's buckets are in
`app_request_seconds_bucket`.
"""


# %% p99
def p99() -> str:
    # begin answer
    buckets = 'rate(app_request_seconds_bucket{route="/classify/text"}[5s])'
    return f"histogram_quantile(0.99, sum by (le) ({buckets}))"
    # end answer


# %% p99-check tags=["check"]
check.p99(p99(), stack)

# %% batch-text [markdown]
"""
## 3. Batch size

What was the mean size of the batches that Triton ran for the model `sentiment`?
`nv_inference_count` counts rows, and `nv_inference_exec_count` counts executions. Triton has a
second model, so use the label `model`.
"""


# %% batch
def batch_size() -> str:
    # begin answer
    rows = 'sum(rate(nv_inference_count{model="sentiment"}[5s]))'
    executions = 'sum(rate(nv_inference_exec_count{model="sentiment"}[5s]))'
    return f"{rows} / {executions}"
    # end answer


# %% batch-check tags=["check"]
check.batch_size(batch_size(), stack)

# %% cache-text [markdown]
"""
## 4. vLLM under pressure

Return two queries. The first is the share of the cache in use, **in percent**, from
`vllm:kv_cache_usage_perc`. The second is preemptions per second, from `vllm:num_preemptions_total`.
"""


# %% cache
def pressure() -> tuple[str, str]:
    # begin answer
    return "100 * vllm:kv_cache_usage_perc", "rate(vllm:num_preemptions_total[5s])"
    # end answer


# %% cache-check tags=["check"]
check.pressure(pressure(), stack)

# %% alert-text [markdown]
"""
## 5. An alert worth waking up for

The model `sleepy` normally has up to 4 requests waiting, in `nv_inference_pending_request_count`.
Now and then a burst of 30 waits for about two seconds, and that is fine. In an overload, about 30
wait all the time.

Return a rule's `expr` and `for`. It must ignore normal traffic, sit out a burst, fire within 10 s of
an overload, and end when that does. The check causes all of these, and takes about 15 s.
"""


# %% alert
def rule() -> dict[str, str]:
    # begin answer
    return {"expr": 'sum(nv_inference_pending_request_count{model="sleepy"}) > 16', "for": "5s"}
    # end answer


# %% alert-check tags=["check"]
check.alert(rule(), stack)

# %% watch-text [markdown]
"""
## Your own dashboard

This cell sends the traffic again, and charts your queries as it runs. It leaves out any that you have
not written yet.
"""

# %% watch
mine = {"requests_per_s": throughput(), "p99_s": p99(), "mean_batch": batch_size()}
check.watch(stack, mine, pressure())

# %% end [markdown]
"""
An alert that has never fired in a test is only a hope. Cause the fault, and watch it fire.
"""

# %% stop
stack.stop()
