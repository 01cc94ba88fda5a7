# %% intro [markdown]
"""
# Lab 04: Tune within a budget

After one sum, each answer here is a string of flags, such as `"--max-num-seqs 4"`. The check
starts a real server with them, sends it load, and stops it. Replace each `...`, run the cell, and
run the check below it.

Allow 25 minutes.
"""

# %% imports
from math import ceil

from servinglab import profile
from servinglab.checks import tuning_vllm as check

# %% parameters tags=["parameters"]
MODEL = profile().model

# %% fit-text [markdown]
"""
## 1. How many fit?

The server reports `blocks` blocks, and keeps one for itself. Every request has a prompt of
`prompt` tokens and an answer of `answer` tokens. Return how many can run to their end side by side.
"""


# %% fit
def requests_that_fit(blocks: int, block_size: int, prompt: int, answer: int) -> int:
    # begin answer
    return (blocks - 1) // ceil((prompt + answer) / block_size)
    # end answer


# %% fit-check tags=["check"]
check.requests_that_fit(requests_that_fit)

# %% length-text [markdown]
"""
## 2. Draw the line

Your service allows a prompt of 380 tokens with an answer of 20. Make the server accept that
request, and refuse one that is a single token longer.
"""

# %% length
length_flags = "--max-model-len 400"  # answer

# %% length-check tags=["check"]
check.length_limit(length_flags, MODEL)

# %% smooth-text [markdown]
"""
## 3. Keep the stream moving

One user is streaming when a prompt of 1,024 tokens arrives. While that prompt is being read, the
stream must receive at least 8 tokens. Do not overdo it: the prompt may take at most 40 steps.
"""

# %% smooth
smooth_flags = "--max-num-batched-tokens 64"  # answer

# %% smooth-check tags=["check"]
check.smooth_streams(smooth_flags, MODEL)

# %% budget-text [markdown]
"""
## 4. Twenty users, no preemptions

The cache is fixed at 31 blocks of 32 tokens. Twenty users arrive together, each with a prompt of
24 tokens and an answer of 64. Serve them all with no preemption, and with at least 8 running at
once.

Try an empty string first, to see how the defaults do.
"""

# %% budget
budget_flags = f"--max-num-seqs {requests_that_fit(31, 32, 24, 64)}"  # answer

# %% budget-check tags=["check"]
check.no_preemptions(budget_flags, MODEL)

# %% end [markdown]
"""
You have tuned a server by arithmetic, and proved it with the server's own counters. The same sums
work for a large model on a large card.
"""
