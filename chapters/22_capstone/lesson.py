# %% intro [markdown]
"""
# Can you hold the target under load and faults?

A shop's help desk answers its tickets with the three servers that you now know. Each of them works
with its defaults. Together, on a bad day, they do not. You will be able to:

- turn a promise to customers into rules that counters can decide;
- trace a broken rule to the server that breaks it;
- notice when a cure for one rule breaks another.

Allow 25 minutes. The lesson sets the task, and in the lab you solve it. It draws on chapters 04, 11
and 13.
"""

# %% picture
from servinglab import capstone, plots, profile, show_source

plots.help_desk_diagram()

# %% parameters tags=["parameters"]
MODEL = profile().model

# %% traffic-text [markdown]
"""
## The traffic

Triton runs a sentiment model, which reads each ticket's mood. An unhappy customer gets the
gateway's `precise` tier, which is the model `large`. Everyone else gets `fast`, which is `small`.
To fit on your machine, one vLLM answers to both names.

A *trace* is a recorded or planned list of requests. Ours is planned, and is the same on every run,
so two designs meet the same day.
"""

# %% traffic
tickets = capstone.trace()
tickets.head(7)

# %% phases tags=["nbval-check-output"]
print(tickets.groupby("phase", sort=False).size().to_dict())

# %% task-text [markdown]
"""
The 48 tickets of the burst arrive within about a second. In the other phases each waits for the one
before it. The fault proxy of chapter 11 stands between the gateway and vLLM.

| Phase | What happens | What the shop promises |
|:-|:-|:-|
| `calm` | Nothing | Each ticket reaches the right model. |
| `burst` | A crowd comes, and calls to vLLM are held up for as long as 2 s, then let through together | At least 20 are answered. At most 40 are let in, and the rest are refused at once. |
| `hiccup` | Three calls in a row get a 503 | No ticket is lost. |
| `outage` | `large` is down | No ticket is lost, and none costs more than five calls. |
| `blackout` | Triton's model is unloaded | No ticket is lost. |

## The budget

You cannot buy your way out. There is one gateway replica, and one Triton instance that may wait at
most 0.5 s for a batch. vLLM's cache has 25 blocks of 32 tokens. In the burst, none of this may go
to waste: vLLM must not preempt. On average it must write three tokens in a step, and Triton must put
four tickets in a batch.

Every rule is a count. A limit in seconds would judge your machine, whereas "at most 40 are let
in" bounds the wait on any machine.

## The defaults

A `Design` holds your five choices. Four are settings that you have used before. The fifth is the
function that asks Triton for a tier, and this is its default.
"""

# %% default
default = capstone.Design()
show_source(default.choose_tier)

# %% start
desk = capstone.start(MODEL)

# %% run-text [markdown]
"""
`desk.run` sets the real servers up as the design says, sends the trace, and reads their counters.

**Predict.** Which of the five phases will the defaults survive?
"""

# %% run
scorecard = desk.run(default)
scorecard

# %% missed tags=["nbval-check-output"]
print(*scorecard.missed, sep="\n")

# %% burst-text [markdown]
"""
Only the calm one. That is also the only phase that a quick test by hand would have tried.

## Read the burst

Every ticket of the burst was answered, so why does it count as a failure? Each bar below is one
ticket, from its arrival to its answer.
"""

# %% burst
plots.timeline(scorecard.tickets["burst"])

# %% trace-back-text [markdown]
"""
The bars grow, because each ticket waits behind all the earlier ones. With a longer burst they would
grow until callers gave up, and vLLM would be writing answers that nobody reads. A quick 503 lets the
shop say "try again in a minute".

A scorecard says *what* broke. To learn *where*, ask each server what it was told, and what it saw.
"""

# %% trace-back
in_force = desk.cluster.settings("gateway")["Gateway"]
print({name: in_force[name] for name in ["max_ongoing_requests", "max_queued_requests"]})
print(desk.vllm.cache())
for phase in ["hiccup", "outage", "blackout"]:
    print(f"{phase}: {scorecard.tickets[phase].error[0][:100]}")

# %% cure-text [markdown]
"""
The gateway holds 200 requests, in front of a cache that has room for a handful. And in the last
three phases, an error from one server went straight to the customer.

## A cure that harms

Change one part at a time, and run the phases that it touches. Tickets were lost to 503s, so let the
gateway try much harder: eight attempts with hardly a pause, and `small` to stand in for `large`.

**Predict.** Will that mend both `hiccup` and `outage`?
"""

# %% cure
stubborn = {"attempts": 8, "backoff_s": 0.01, "fallbacks": {"large": "small"}}
retried = desk.run(capstone.Design(gateway_settings=stubborn), "hiccup", "outage")
retried

# %% cure-missed tags=["nbval-check-output"]
print(retried.missed)

# %% stop
desk.stop()

# %% takeaways [markdown]
"""
No ticket is lost now. But each one costs nine calls: eight to `large`, just as it is trying to
recover, and one to `small`. The rules pull against each other, as they do in production, and the
answer lies between.

## Takeaways

- Parts that each work on a calm day can fail together. Test with a burst, and with each part broken.
- State a target as counts where you can. They mean the same on a laptop and on a GPU.
- Refusing early is part of serving well.
- After each change, run the whole trace again. A cure for one rule can break another.

In the lab you set up each part, and then make all eleven rules hold at once.
"""
