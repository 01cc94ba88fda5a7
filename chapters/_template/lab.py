# %% intro [markdown]
"""
# Lab NN: Count the replicas

You will size a service with Little's law. Replace each `...`, run the cell, and run the check
below it.

Allow 5 minutes.
"""

# %% imports
import math

from servinglab.checks import my_topic as check

# %% parameters tags=["parameters"]
RATE = 20

# %% replicas-text [markdown]
"""
## 1. How many replicas?

`rate` requests arrive each second, and each takes `latency` seconds. One replica works on at most
`slots` requests at once. Return the fewest replicas that hold the mean number in flight.
"""


# %% replicas
def replicas_needed(rate: float, latency: float, slots: int) -> int:
    # begin answer
    return math.ceil(rate * latency / slots)
    # end answer


# %% replicas-check tags=["check"]
check.replicas_needed(replicas_needed, RATE)

# %% end [markdown]
"""
That number holds the mean. Real traffic comes in bursts, so a real service needs room to spare.
"""
