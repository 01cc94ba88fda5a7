# %% intro [markdown]
"""
# Which out-of-memory error is this?

"Out of memory? Lower the fraction." That advice cures one of vLLM's memory errors, causes another,
and does nothing for a third. Here you are on call, and the servers really are broken. You will be
able to:

- find the one line that matters in a log of 150;
- tell when to lower `--gpu-memory-utilization`, when to raise it, and when it cannot help;
- tell a failure at start-up from one under traffic.

Allow 30 minutes.
"""

# %% picture
from servinglab import diagnose_log, drills, plots

plots.out_of_memory_diagram()

# %% parameters tags=["parameters"]
BUDGET_GIB = 3

# %% first-text [markdown]
"""
The fraction, `--gpu-memory-utilization` from chapter 04, is vLLM's whole *budget*, as a share of
the device's total memory. The weights come out of it first, and the KV cache gets the rest. Without
a GPU the same flag applies to your RAM, so the first two errors are real on any machine.

## Your first ticket

A *drill* starts a broken service, and shows what you would see on call: a ticket, and the end of a
log. It does not say what is wrong.
"""

# %% first
summariser = drills.start("summariser")

# %% wrapper-text [markdown]
"""
The last line says only that the engine failed. vLLM is two processes: the engine met the real error
and died, and then the API server reported its death. Such a report is a **wrapper**. Searching the
web for it finds every possible cause.

**Predict.** Is the real error near the end of the log, or far above it?
"""

# %% outline
plots.log_outline(summariser.log)

# %% search-text [markdown]
"""
Nearly all of that is traceback. So do not read a log from the end: look for the **first**
exception, which is the *root cause*. Skip the warnings, since a healthy log has some too.
"""

# %% search
lines = summariser.log.splitlines()
root = next(line for line in lines if "Error: " in line and "WARNING" not in line)
print(root)

# %% config-text [markdown]
"""
It compares the memory that is free with the memory that was asked for. Now look at what was run.
`$MODEL` stands for the workbook's model.
"""

# %% config tags=["nbval-check-output"]
print(summariser.config)

# %% hint-text [markdown]
"""
If you are stuck, a drill has three hints. Each run of this cell shows one more.
"""

# %% hint
summariser.hint()

# %% fraction-text [markdown]
"""
A fraction of 1.0 asks for memory that the system already uses. The message gives the device's
total, so we can work out a fraction and need not guess one. This small model needs about 3 GiB.
"""

# %% fraction
import re

total_gib = float(re.search(r"/([\d.]+) GiB", root)[1])
fraction = str(round(BUDGET_GIB / total_gib, 3))
fraction

# %% check-text [markdown]
"""
`check` starts the server with your config and sends it a request. Any config that works passes.
"""

# %% check
summariser.check(summariser.config.replace("1.0", fraction))

# %% second-text [markdown]
"""
## The same advice, once too often

**Predict.** Read the next ticket. Would lowering the fraction a third time help?
"""

# %% second
translator = drills.start("translator")

# %% diagnose-text [markdown]
"""
You could search this log by hand too. The workbook has a tool that does it: it skips the wrappers,
names the cause, and quotes the line that proves it.
"""

# %% diagnose
diagnose_log(translator.log)

# %% opposite tags=["nbval-check-output"]
[diagnose_log(drill.log).causes[0] for drill in (summariser, translator)]

# %% opposite-text [markdown]
"""
Both are memory errors, and they need opposite changes. This time the budget ended before the
weights did, and left less than nothing for the cache. We **raise** the fraction, to the very
value that we lowered it to in the first drill.
"""

# %% raise
translator.check(translator.config.replace("0.001", fraction))

# %% traffic-text [markdown]
"""
On a machine that you share, `--kv-cache-memory-bytes` is easier to reason about. It sizes the cache
directly, whatever the device's total.

## When the server is fine

Under traffic, the first question is whether the server is still alive. A status in the 400s means
that it is, and that it refused one request. Restarting it will change nothing.
"""

# %% third
policy_bot = drills.start("policy-bot")

# %% third-config
print(policy_bot.config)

# %% length-text [markdown]
"""
The limit covers the prompt **plus** `max_tokens`, however short the answer turns out to be.

Note the words *at least*. vLLM stops counting as soon as the request is too long, so the prompt's
real length is not in the message. This policy has about 180 tokens.

**Predict.** Going by the message, one token less would do. Does it?
"""

# %% almost
policy_bot.check(policy_bot.config.replace("max_tokens=200", "max_tokens=199"))

# %% shorter
policy_bot.check(policy_bot.config.replace("max_tokens=200", "max_tokens=60"))

# %% gpu-text [markdown]
"""
## CUDA out of memory: when did it happen?

So far vLLM noticed the shortage by arithmetic, before it allocated. `CUDA out of memory` is
different: an allocation really failed. What to do depends on **when**.

The next two drills need a GPU. Without one you get an example message to read, marked as such.

**Predict.** For each of them, would a lower fraction help?
"""

# %% flagship
flagship = drills.start("flagship")

# %% rush-hour
rush_hour = drills.start("rush-hour")

# %% gpu-read [markdown]
"""
The first failed **while loading**. There was no cache yet, so the fraction plays no part: the
weights are larger than the card.

The second failed **under traffic**, after it had answered requests. People often blame a growing
cache, but the cache's size is fixed at start-up, and chapter 04 showed that a full one only makes
requests wait. Something else wanted memory: another process, or the working memory of a large
step. Here a lower fraction does help, because it leaves room outside the budget.
"""

# %% gpu-diagnose
diagnose_log(flagship.log)

# %% gpu-fix
from IPython.display import display

from servinglab import needs_gpu

if needs_gpu():
    display(flagship.check(flagship.config.replace("Qwen/Qwen3-235B-A22B", "$MODEL")))
    display(rush_hour.check(rush_hour.config.replace("0.88", "0.65")))

# %% fixed tags=["nbval-check-output"]
[drill.fixed for drill in (summariser, translator, policy_bot)]

# %% stop
drills.stop()

# %% takeaways [markdown]
"""
Guides often list three steps to try in order. Each cures a different symptom:

- **A lower fraction**, such as 0.80, cures too little free memory at start-up, and a crash under
  traffic. It shrinks the cache.
- **A quantised checkpoint** cures weights that do not fit, and gives the cache what it saves.
- **`--enforce-eager`** turns off CUDA graphs, and cures a failure while they are captured. It
  slows decoding.

## Takeaways

- Find the first exception. The last one is usually a wrapper.
- Ask when it failed: while loading, while sizing the cache, or under traffic.
- Work the fix out from the numbers in the message.
- For your own logs, run `servinglab diagnose server.log` in a terminal. Before you start a server,
  `servinglab plan` says whether it will fit.

## From symptom to fix

| When | The log says | Cause | Fix |
|:-|:-|:-|:-|
| At once | `greater than the derived max_model_len` | The model was not built for that length | Lower `--max-model-len` |
| At once | `must be divisible by tensor parallel size` | The heads cannot be split evenly | Choose a divisor of the head count |
| At once | `gated repo` | The model needs a licence or a token | Accept it, and set `HF_TOKEN` |
| At once | `Failed to infer device type` | No driver, or the wrong build | Check `nvidia-smi`, and the container's `--gpus` |
| At once | `Bfloat16 is only supported on` | The card is too old for that type | `--dtype half` |
| At once | `Quantization method specified` | The flag disagrees with the checkpoint | Leave out `--quantization` |
| Before loading | `is less than desired` | The budget exceeds the free memory | **Lower** the fraction, or stop other programs |
| Loading | `CUDA out of memory` | The weights do not fit | A smaller or quantised model, or more cards |
| Sizing the cache | `No available memory for the cache blocks`, or on a CPU `less than requested memory for kv` | The weights fill the budget | **Raise** the fraction, or shrink the model |
| Sizing the cache | `estimated maximum model length` | One full-length request does not fit | Lower `--max-model-len`, or enlarge the cache |
| Capturing graphs | `CUDA out of memory` | The graphs need room too | Lower `--max-num-seqs`, or add `--enforce-eager` |
| Under traffic | `CUDA out of memory` | Another process, or a large step | **Lower** the fraction or `--max-num-batched-tokens` |
| One request, 400 | `maximum context length is` | Prompt plus answer is too long | Shorten the prompt, or lower `max_tokens` |
| One request, 400 | `chat template` | The model has none | Serve an instruct model, or `--chat-template` |
| One request, 401 | `Unauthorized` | The key is missing or wrong | Send `Authorization: Bearer` and the key |
| One request, 404 | `does not exist` | The server knows the model by another name | Read the name from `/v1/models` |

In the lab, four more tickets are yours alone.
"""
