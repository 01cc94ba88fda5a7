# %% intro [markdown]
"""
# My topic: how many requests are in the server at once?

Your service gets 20 requests a second, and you must decide how many it may work on together. You
will be able to:

- count the requests in flight, from when each one arrived and how long it took;
- predict that number with Little's law.

Allow 10 minutes.
"""

# %% picture
import pandas as pd

from servinglab import plots

plots.my_topic_overview()

# %% parameters tags=["parameters"]
RATE = 20

# %% requests-text [markdown]
"""
## Count them

A request is *in flight* from its arrival until its answer is complete. Here are six made-up
requests, over ten seconds. The first arrives at second 0 and takes 3 seconds, so it is in flight
during seconds 0, 1 and 2.

**Predict.** On average, how many are in flight?
"""

# %% requests
requests = pd.DataFrame({"arrived": [0, 1, 2, 4, 5, 7], "latency": [3, 4, 2, 3, 3, 3]})
requests["answered"] = requests.arrived + requests.latency
requests

# %% count
seconds = range(10)
counts = [((requests.arrived <= t) & (t < requests.answered)).sum() for t in seconds]
plots.my_topic_chart(counts)

# %% law-text [markdown]
"""
## Little's law

Each request adds one square to the bars for every second that it stays. So the bars' total is the
sum of the latencies, and their mean height is the arrival rate times the mean latency.
"""

# %% law tags=["nbval-check-output"]
rate, latency = len(requests) / len(seconds), requests.latency.mean()
print(f"{rate:g}/s × {latency:g} s = {sum(counts) / len(seconds):g}")

# %% slow-text [markdown]
"""
## A slow upstream

**Predict.** Requests keep arriving at `RATE` a second, but the latency rises from 0.5 to 4 seconds.
How many are in flight now?
"""

# %% slow tags=["nbval-check-output"]
for latency in (0.5, 4):
    print(f"{RATE}/s × {latency} s = {RATE * latency:g}")

# %% takeaways [markdown]
"""
## Takeaways

- On average, requests in flight = arrival rate × latency.
- A slower answer fills a server just as more traffic does.

In the lab you turn this into a number of replicas.
"""
