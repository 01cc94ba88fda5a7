# %% intro [markdown]
"""
# Lab 08: Survive a lost machine

You will plan a cluster, and then keep its requests safe through a redeploy and a power cut. Replace
each `...`, run the cell, and run the check below it.

Allow 30 minutes.
"""

# %% imports
import math
import time

import httpx

from servinglab import start_ray
from servinglab.checks import ray_cluster as check

# %% parameters tags=["parameters"]
HEAD_CPUS = 1

# %% start
cluster = start_ray(f"ray start --head --num-cpus {HEAD_CPUS}", address="")

# %% plan-text [markdown]
"""
## 1. Room to spare

Return the fewest workers that can still run all `replicas` after any one worker has died. Each
replica reserves `cpus_each`, and each worker has `cpus_per_worker`.
"""


# %% plan
def workers_needed(replicas: int, cpus_each: int, cpus_per_worker: int) -> int:
    # begin answer
    return math.ceil(replicas / (cpus_per_worker // cpus_each)) + 1
    # end answer


# %% plan-check tags=["check"]
check.workers_needed(workers_needed)

# %% drain-text [markdown]
"""
## 2. Let it finish

A team set `graceful_shutdown_timeout_s` to 1 to make releases quick, and now each release cuts off
answers. Their slowest request takes 5 s. Return keywords for `options` that let it finish, while a
stuck replica is still gone within 15 s.
"""


# %% drain
def drain_options() -> dict:
    # begin answer
    return {"graceful_shutdown_timeout_s": 10}
    # end answer


# %% drain-check tags=["check"]
check.drain_options(drain_options, cluster)

# %% join-text [markdown]
"""
## 3. Join a worker

Give the `ray start` flags for a worker with two CPUs and an object store of 200 MB. The check adds
the head's address.
"""

# %% join
flags = "--num-cpus 2 --object-store-memory 200000000"  # answer

# %% join-check tags=["check"]
check.join_flags(flags, cluster)

# %% retry-text [markdown]
"""
## 4. Lose nothing

Post `body` as JSON to `url`, and return the `httpx.Response`. The check calls your function from
twelve threads and kills a worker meanwhile. Every call must end in a 200. A request that is itself
wrong must be sent only once, and one that always fails at most six times. For a failure, you may call
`raise_for_status()` in place of returning the response.
"""


# %% retry
def post(url: str, body: dict) -> httpx.Response:
    # begin answer
    for attempt in range(5):
        response = httpx.post(url, json=body, timeout=60)
        if response.status_code < 500:
            break
        time.sleep(0.1 * 2**attempt)
    return response
    # end answer


# %% retry-check tags=["check"]
check.post(post, cluster)

# %% end [markdown]
"""
Here you chose the number of replicas. In the next chapter Serve chooses it.
"""

# %% stop
cluster.stop()
