# %% intro [markdown]
"""
# Lab 09: Make it scale as asked

You will predict the autoscaler, and then configure it for the sentiment model. Replace each `...`,
run the cell, and run the check below it. The checks shorten the delays for you.

Allow 25 minutes.
"""

# %% imports
import math

from servinglab import start_ray
from servinglab.checks import autoscaling as check

# %% parameters tags=["parameters"]
CPUS = 6

# %% start
cluster = start_ray(f"ray start --head --num-cpus {CPUS}")

# %% wanted-text [markdown]
"""
## 1. Be the autoscaler

Return the number of replicas that Serve settles on. `running` requests are inside replicas, and
`queued` are waiting in the proxy. `target` is for one replica, and `least` and `most` are the bounds.
"""


# %% wanted
def replicas_wanted(running: int, queued: int, target: int, least: int, most: int) -> int:
    # begin answer
    return max(least, min(most, math.ceil((running + queued) / target)))
    # end answer


# %% wanted-check tags=["check"]
check.replicas_wanted(replicas_wanted)

# %% mend-text [markdown]
"""
## 2. Mend a config

This `autoscaling_config` does not do what its author meant. Return one that does.

```python
{
    "min_replicas": 1,
    "max_replicas": 4,
    "target_num_ongoing_requests_per_replica": 10,
    "upscale_factor": 1.5,
    "downscale_factor": 0.5,
}
```
"""


# %% mend
def mended() -> dict:
    # begin answer
    factors = {"upscaling_factor": 1.5, "downscaling_factor": 0.5}
    return {"min_replicas": 1, "max_replicas": 4, "target_ongoing_requests": 10, **factors}
    # end answer


# %% mend-check tags=["check"]
check.mended(mended, cluster)

# %% goal-text [markdown]
"""
## 3. Busy days, empty nights

Return an `autoscaling_config` for this service. With 14 users who never pause, Serve must want three
replicas. A bigger rush may have four, and never more. With no users it must have none.
"""


# %% goal
def day_and_night() -> dict:
    # begin answer
    return {"min_replicas": 0, "max_replicas": 4, "target_ongoing_requests": 6}
    # end answer


# %% goal-check tags=["check"]
check.day_and_night(day_and_night, cluster)

# %% end [markdown]
"""
The next chapter builds a deployment that holds no model at all.
"""

# %% stop
cluster.stop()
