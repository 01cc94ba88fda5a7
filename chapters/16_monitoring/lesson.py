# %% intro [markdown]
"""
# How do I know it is healthy?

So far you have measured from the outside, with a load test. In production nobody runs one, and the
servers have to tell you themselves. You will be able to:

- have Prometheus collect the metrics of FastAPI, Triton, vLLM and Ray Serve;
- write queries for throughput, P99, queue length, batch size, cache use and preemptions;
- write an alert that fires under overload, and not at every ripple.

Allow 45 minutes.
"""

# %% picture
import shlex
import time
from pathlib import Path

import httpx
import pandas as pd

from servinglab import plots, pretrained_repository, profile, run_load, start_app, start_triton

plots.scrape_diagram()

# %% parameters tags=["parameters"]
MODEL = profile().model
REPOSITORY = "models_16"
QUICK = False

# %% start-text [markdown]
"""
## Three servers to watch

We start the service of chapter 15 with its text model, and a vLLM whose cache is far too small, as
in chapter 04.

Triton publishes its metrics on a port of their own, `--metrics-port`, which is 8002 unless you
choose another. By default its latencies are only running totals, which give a mean and never a P99.
`summary_latencies` adds quantiles. `--metrics-interval-ms` affects only what Triton has to poll, such
as CPU and GPU use.
"""

# %% start
models = pretrained_repository(REPOSITORY, "sentiment")
repository = shlex.quote(str(models))
flags = "--metrics-config summary_latencies=true --metrics-interval-ms 1000"
triton = start_triton(f"tritonserver --model-repository {repository} {flags}")
app = start_app({"APP_TRITON": triton.grpc_address, "APP_REPOSITORY": models}, quiet=True)

# %% start-vllm
from servinglab import start_vllm, synthetic_requests

small_cache = "--max-model-len 512 --block-size 32 --num-gpu-blocks-override 24"
vllm = start_vllm(f"vllm serve {MODEL} {small_cache}", quiet=True)

# %% raw-text [markdown]
"""
A metrics page is plain text. Each line is a name, some **labels** in braces, and a number. A name
with one set of labels is a **series**. We send three requests, and look.
"""

# %% three
review = {"text": "The room was clean, and the staff could not have been kinder."}
for _ in range(3):
    app.client.post("/classify/text", json=review)
time.sleep(0.2)

# %% raw tags=["nbval-check-output"]
page = httpx.get(f"http://{triton.metrics_address}/metrics").text
print(
    *[line for line in page.splitlines() if "request_success" in line or "pending_request" in line],
    sep="\n",
)

# %% config-text [markdown]
"""
The `# TYPE` line says how to read a metric. There are four types. A *quantile* is a percentile
written as a fraction, so the P99 is the quantile 0.99.

| Type | Behaves | Ask it for |
|:-|:-|:-|
| Counter | Only grows, and starts from 0 after a restart | Its `rate` |
| Gauge | Goes up and down | Its value |
| Histogram | A counter for each "at most this long" bucket | Any quantile, over any servers |
| Summary | Quantiles that the server has worked out | Those, one server at a time |

In a Prometheus query, use a metric's name as it stands on the page. The workbook's `metrics()` and
`watch()` add `_total` to the name of a counter that lacks it, as Triton's do.

## Let Prometheus read them

Prometheus is a database for metrics. It **scrapes**: it fetches each target's page on a schedule,
and keeps the numbers with their time. A **job** is a group of targets that do the same work. 15 s
is a usual interval; we use 1 s so that you need not wait. The alert rule is explained further down.
"""

# %% config
config = f"""
global:
  scrape_interval: 1s
  evaluation_interval: 1s
rule_files: [alerts.yml]
scrape_configs:
  - job_name: triton
    metrics_path: /metrics
    static_configs: [{{targets: ["{triton.metrics_address}"]}}]
  - job_name: api
    static_configs: [{{targets: ["{app.url.removeprefix("http://")}"]}}]
  - job_name: vllm
    static_configs: [{{targets: ["{vllm.url.removeprefix("http://")}"]}}]
"""

# %% files
folder = Path("monitoring_16")
folder.mkdir(exist_ok=True)
(folder / "prometheus.yml").write_text(config)
(folder / "alerts.yml").write_text("groups: []")
sorted(file.name for file in folder.iterdir())

# %% prometheus
from servinglab import start_prometheus

prometheus = start_prometheus(f"prometheus --config.file {folder}/prometheus.yml")
prometheus.wait_for("sum(up) == 3")

# %% up tags=["nbval-check-output"]
prometheus.targets().health.to_dict()

# %% promql-text [markdown]
"""
Prometheus adds a series `up` for each target: 1 if the scrape worked, and 0 if not. `sum(up) == 3`
was our first query in its language, **PromQL**.

## Six questions, six queries

- **Throughput.** `rate(x[5s])` is a counter's growth per second over the last 5 s. Braces select by
  label, and `sum` adds the series up. Take the rate first and the sum after, or one server's restart
  will spoil the total. Make the window at least four scrapes long.
- **P99.** `histogram_quantile` estimates it from the buckets, so the sum must keep their label
  `le`, which is each bucket's upper edge.
- **Queue length** is a gauge: the requests that Triton has received and not yet begun.
- **Batch size** is rows divided by executions, both as rates.
- **Cache use** is a gauge from 0 to 1, although its name ends in `perc`.
- **Preemptions**, the requests that vLLM paused for lack of cache (chapter 04), are a counter.
  `increase` is its growth over the whole window.
"""

# %% queries
queries = {
    "requests_per_s": 'sum(rate(app_requests_total{route="/classify/text", status="200"}[5s]))',
    "p99_s": 'histogram_quantile(0.99, sum by (le) (rate(app_request_seconds_bucket{route="/classify/text"}[5s])))',
    "queue_length": "sum(nv_inference_pending_request_count)",
    "mean_batch": "sum(rate(nv_inference_count[5s])) / sum(rate(nv_inference_exec_count[5s]))",
    "cache_use": "max(vllm:kv_cache_usage_perc)",
    "preemptions": "sum(increase(vllm:num_preemptions_total[5s]))",
}

# %% live-text [markdown]
"""
The panel below redraws while the cell runs. First 2 users call the text model, and then 48. After
them, 12 users ask vLLM for long answers.

**Predict.** From 2 users to 48, which grows by more: the throughput, or the P99?
"""

# %% live
from servinglab import widgets

target, seconds = app.endpoint("/classify/text"), 5 if QUICK else 10
with widgets.live_panel(prometheus, queries):
    calm = run_load(target, [review] * 100_000, concurrency=2, duration=seconds, progress=False)
    calm_end = time.time()
    busy = run_load(target, [review] * 100_000, concurrency=48, duration=seconds, progress=False)
    busy_end = time.time()
    long_answers = synthetic_requests(2000, prompt_tokens=40, max_tokens=64)
    run_load(vllm, long_answers, concurrency=12, duration=seconds / 2, progress=False)
    time.sleep(2)

# %% live-read [markdown]
"""
Once the batches are full, more users only lengthen the queue, and the latency with it. That makes
the queue the earliest sign of overload. vLLM's version is a cache near 1 with preemptions. A gap in a
line is not a zero: without requests there is no P99 and no batch size. Change a query or add one,
and run the last two cells again.

## Can you trust that P99?

We have every request's true latency from the load generator, so we can check.
"""

# %% trust
over_the_run = queries["p99_s"].replace("5s", f"{seconds}s")
summary = 'max(nv_inference_request_summary_us{quantile="0.99"}) / 1e6'
sources = {"FastAPI histogram": over_the_run, "Triton summary": summary}
p99 = {name: prometheus.query(promql, at=busy_end).max() for name, promql in sources.items()}
pd.Series({"run_load": busy.latency.quantile(0.99), **p99}).round(3)

# %% targets-text [markdown]
"""
A histogram knows only which bucket a request fell in. Ours have edges at 0.1, 0.25, 0.5, 1 and 2.5 s,
among others, and the estimate can be anywhere between two of them. Put an edge at your latency target.
Triton's summary covers about the last minute, and leaves out the time spent in FastAPI. Summaries of
several servers cannot be averaged into a P99.

Two targets are often quoted for Triton: a P99 under 100 ms, and a queue under twice the largest
batch. Our batches hold 8, so that limit is 16. We hold both of our loads against them.
"""

# %% targets
limits = {"p99_s": 0.1, "queue_length": 16}
moments = {"users = 2": calm_end - 1, "users = 48": busy_end - 1}
seen = {
    load: {name: prometheus.query(queries[name], at=at).max() for name in limits}
    for load, at in moments.items()
}
pd.DataFrame({"limit": limits, **seen}).round(3)

# %% alert-text [markdown]
"""
The same server can meet a target at one load and miss it at another, so state the load with it.

## An alert

Nobody watches a chart at night. An **alert rule** is a query that Prometheus runs for you. While it
returns a series, the alert is *pending*. When that has lasted as long as `for`, it is *firing*. In
production `for` is minutes, and a separate program, Alertmanager, sends the message.
"""

# %% rule
rule = """
groups:
  - name: serving
    rules:
      - alert: QueueTooLong
        expr: sum by (model) (nv_inference_pending_request_count) > 16
        for: 4s
        annotations:
          summary: "More than two full batches are waiting for {{ $labels.model }}"
"""

# %% reload
(folder / "alerts.yml").write_text(rule)
prometheus.reload()

# %% size-text [markdown]
"""
A queue forms in front of the slowest part. On a GPU the model is so quick that FastAPI would be the
slowest, and Triton's queue would stay empty. So we call Triton directly, and measure first: the
request grows, in texts and tokens, until it takes 10 ms or reaches the model's limits.
"""

# %% size
import numpy as np

direct = triton.endpoint("sentiment")
for shape in [(1, 32), (1, 128), (1, 512), (8, 512)]:
    heavy = {name: np.ones(shape, "int64") for name in ["input_ids", "attention_mask"]}
    latency = run_load(direct, [heavy] * 5, concurrency=1, progress=False).latency.min()
    if latency >= 0.01:
        break
print(f"{shape}: {1000 * latency:.0f} ms")

# %% overload-text [markdown]
"""
**Predict.** 96 users send that request for one second, and leave. Then they come back and stay. When
will the alert be pending, and when will it fire?
"""

# %% states
states = {
    f"alert_{state}": f'sum(ALERTS{{alertstate="{state}"}}) or vector(0)'
    for state in ["pending", "firing"]
}

# %% overload
with widgets.live_panel(prometheus, {"queue_length": queries["queue_length"], **states}):
    for stay in [1, 8]:
        run_load(direct, [heavy] * 100_000, concurrency=96, duration=stay, progress=False)
        time.sleep(3)

# %% fired tags=["nbval-check-output"]
print("has fired:", not prometheus.query('max_over_time(ALERTS{alertstate="firing"}[10m])').empty)

# %% serve-text [markdown]
"""
A burst that drains within `for` never gets past pending. That is the trade: a longer `for` wakes you
less often, and later. Always alert on `up == 0` as well. A dead server has no queue, so this rule
would stay silent.

## Add Ray Serve

Every Ray node publishes its own metrics, Serve's among them. The workbook turns them off to spare
the cores, so we turn them on, start a small cluster, and add a job. Prometheus reloads without losing
what it has stored.
"""

# %% serve
import os

import ray

from servinglab import start_ray

os.environ.update(RAY_enable_metrics_collection="1", RAY_metrics_report_interval_ms="1000")
cluster = start_ray("ray start --head --num-cpus 1", address="", quiet=True)
port = ray.nodes()[0]["MetricsExportPort"]

# %% serve-job
from servinglab.apps.sleepy_service import Sleepy

job = f'  - job_name: serve\n    static_configs: [{{targets: ["127.0.0.1:{port}"]}}]\n'
(folder / "prometheus.yml").write_text(config + job)
prometheus.reload()
handle = cluster.run(Sleepy.bind())

# %% serve-query
for _ in range(5):
    httpx.post(cluster.url, json={})
answered = 'sum by (application, status_code) (ray_serve_num_http_requests_total{route="/"})'
prometheus.wait_for(f"{answered} >= 5")
prometheus.query(answered)

# %% grafana-text [markdown]
"""
## The same queries in Grafana

Grafana draws charts in a browser, and stores no metrics. A dashboard is a JSON file of PromQL
queries, and the workbook ships four, with a Docker Compose file that loads them. We have not run
Grafana itself. Here is Triton's dashboard, with each query put to our Prometheus. Grafana fills in
`$__rate_interval` to suit the zoom.
"""

# %% grafana
import json

from servinglab import deploy_folder

dashboard = json.loads((deploy_folder() / "grafana/dashboards/triton.json").read_text())
panels = {panel["title"]: panel["targets"][0]["expr"] for panel in dashboard["panels"]}
pd.Series(
    {
        title: prometheus.query(expr.replace("$__rate_interval", "2m")).max()
        for title, expr in panels.items()
    }
).round(2)

# %% gpu-text [markdown]
"""
Times are in microseconds. The two GPU panels have data only where Triton runs on a GPU.
`nv_gpu_utilization` goes from 0 to 1, and means only that some kernel was running. The popular
target of "above 80%" is about cost, and says nothing about health: an overloaded server meets it
easily. The next cell charts those two panels, and asks `nvidia-smi` for the memory. We have not run it ourselves.
"""

# %% gpu
from servinglab import needs_container, run_command

if needs_container():
    gpu = {title: expr for title, expr in panels.items() if title.startswith("GPU")}
    with widgets.live_panel(prometheus, gpu):
        run_load(direct, [heavy] * 100_000, concurrency=48, duration=10, progress=False)
    print(run_command("nvidia-smi --query-gpu=memory.used,memory.total --format=csv"))

# %% stop
for server in [prometheus, cluster, vllm, app, triton]:
    server.stop()

# %% takeaways [markdown]
"""
## Takeaways

- Take the `rate` of a counter, then `sum`. Read a gauge as it is.
- A P99 needs a histogram or a summary, and a histogram's is only as fine as its buckets.
- Triton's queue, and vLLM's cache use and preemptions, show overload and say where it is.
- An alert needs a `for`, and a companion for `up == 0`.

The folder `models_16` holds about 250 MB, and can be deleted. In the lab you write the queries and
the alert yourself.
"""
