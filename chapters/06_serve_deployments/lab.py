# %% intro [markdown]
"""
# Lab 06: Deploy it, call it, size it

You will count what fits on a cluster, then write and size a deployment. Replace each `...`, run the
cell, and run the check below it.

Allow 25 minutes.
"""

# %% imports
from fastapi import FastAPI
from ray import serve
from ray.serve.handle import DeploymentHandle

from servinglab import start_ray
from servinglab.checks import serve_deployments as check

# %% parameters tags=["parameters"]
CPUS = 4

# %% start
cluster = start_ray(f"ray start --head --num-cpus {CPUS}")

# %% fit-text [markdown]
"""
## 1. How many fit?

Each node is a dictionary such as `{"cpus": 8, "gpus": 1}`. Return how many replicas fit on all the
nodes together, if each reserves `cpus` and `gpus`. Both are greater than zero.
"""


# %% fit
def replicas_that_fit(nodes: list[dict], cpus: float, gpus: float) -> int:
    # begin answer
    return sum(int(min(node["cpus"] // cpus, node["gpus"] // gpus)) for node in nodes)
    # end answer


# %% fit-check tags=["check"]
check.replicas_that_fit(replicas_that_fit)

# %% health-text [markdown]
"""
## 2. Who answered?

Return an application with two replicas, each reserving half a CPU. `GET /health` must answer
`{"replica": ...}` with Serve's id for the replica. Define the class inside the function.
"""


# %% health
def health_app() -> serve.Application:
    api = FastAPI()
    # begin answer

    @serve.deployment(num_replicas=2, ray_actor_options={"num_cpus": 0.5})
    @serve.ingress(api)
    class Health:
        @api.get("/health")
        async def health(self) -> dict:
            return {"replica": serve.get_replica_context().replica_id.unique_id}

    return Health.bind()
    # end answer


# %% health-check tags=["check"]
check.health_app(health_app, cluster)

# %% handle-text [markdown]
"""
## 3. Many calls at once

The handle's deployment has a slow method, `echo(text)`. Call it for every text, so that the calls
overlap, and return the answers in order.
"""


# %% handle
async def echo_all(handle: DeploymentHandle, texts: list[str]) -> list[str]:
    # begin answer
    calls = [handle.echo.remote(text) for text in texts]
    return [await call for call in calls]
    # end answer


# %% handle-check tags=["check"]
check.echo_all(echo_all, cluster)

# %% burst-text [markdown]
"""
## 4. Size it for a burst

A deployment spends its time waiting for another service. Return keywords for its `options`, so that
it has three to eight replicas, reserves at most two CPUs in all, and holds 60 requests at once.
"""


# %% burst
def burst_options() -> dict:
    # begin answer
    return {"num_replicas": 3, "ray_actor_options": {"num_cpus": 0.5}, "max_ongoing_requests": 25}
    # end answer


# %% burst-check tags=["check"]
check.burst_options(burst_options, cluster)

# %% end [markdown]
"""
The next chapter puts a language model in the constructor.
"""

# %% stop
cluster.stop()
