# %% intro [markdown]
"""
# Which flag should I turn?

Most tuning comes down to four limits, and much advice confuses them. We turn one at a time, and
look both at what changes and at what does not. You will be able to:

- recognise a starved cache from the server's metrics, and cure it;
- say what `--max-model-len` saves, and what it does not;
- trade one user's first token against other users' smooth streams.

Allow 40 minutes. Each setting needs a new server, so this lesson runs longer than the others.
"""

# %% picture
import pandas as pd

from servinglab import plots, profile, run_load, start_vllm, summarize, synthetic_requests

plots.limits_diagram()

# %% parameters tags=["parameters"]
MODEL = profile().model
QUICK = False

# %% starve-text [markdown]
"""
## Starve the cache

A running request keeps its tokens in the KV cache, and takes one *block* of it at a time (chapter
02). `--num-gpu-blocks-override` fixes the number of blocks, on a CPU too. It exists for tests like
this one. We allow 33. vLLM keeps one, which leaves requests 32 blocks of 32 tokens.

Sixteen users each send 32 tokens and get 96 back. Each needs two blocks as soon as its answer
begins, and four by the end.

**Predict.** All sixteen fit at the start, but only eight fit at the end. Will the server crash,
refuse some, or do something else?
"""

# %% starve-start
starved = f"vllm serve {MODEL} --block-size 32 --num-gpu-blocks-override 33 --max-model-len 256"
server = start_vllm(f"{starved} --max-num-seqs 16")


# %% crowd
def crowd() -> tuple:
    requests = synthetic_requests(16, prompt_tokens=32, max_tokens=96)
    with server.watch(interval=0.1) as recording:
        results = run_load(server, requests, concurrency=16)
    row = summarize(results)
    row["preemptions"] = recording.increase("vllm:num_preemptions_total")
    return row, recording


# %% starve
row, recording = crowd()
queue = ["vllm:num_requests_running", "vllm:num_requests_waiting"]
plots.over_time(recording, "vllm:kv_cache_usage_perc", queue, "vllm:num_preemptions_total")

# %% starve-result tags=["nbval-check-output"]
print(f"succeeded: {row.succeeded:.0f}, failed: {row.failed:.0f}")
print("preempted:", row.preemptions > 0)

# %% preempt-text [markdown]
"""
Nothing crashed, because the cache cannot grow past its pool. Follow the three panels downward.
When the cache is full and a request needs another block, the scheduler **preempts** the request
that joined last: it takes all its blocks and puts it back in the queue. Later the lost keys and
values are **computed again**. That user sees the stream freeze in mid-sentence.

The counter rises only when the stream resumes. The earlier sign is in the middle panel: running
requests turn back into waiting ones.

Older guides say that the cache is swapped to CPU memory. It is not, and `swap_space` no longer
exists. You can opt in to offloading, with `--kv-offloading-size` for cache or `--cpu-offload-gb`
for weights. The price is that those bytes must cross the bus to the GPU, which is far slower than
the GPU's own memory.

## `--max-num-seqs`: admit only what fits

The best cure is a larger cache. When there is no more memory, let fewer requests run at once.

**Predict.** Which limit ends the preemptions? Is a still lower one better?
"""

# %% seqs
rows = {16: row}
for limit in [8] if QUICK else [8, 4]:
    server = start_vllm(f"{starved} --max-num-seqs {limit}", quiet=True)
    rows[limit], recording = crowd()
by_seqs = pd.DataFrame(rows).T

# %% seqs-plot
plots.sweep(by_seqs, "preemptions", "itl_max", "tokens_per_s", flag="--max-num-seqs")

# %% seqs-result tags=["nbval-check-output"]
print("preemptions:", by_seqs.preemptions[8], "|", server.cache())

# %% seqs-text [markdown]
"""
Eight is what fits: 32 blocks, at four for each request. The waiting has not gone away. It has moved
to before the first token, where it wastes no work and freezes no stream. Throughput may go either
way: nothing is computed twice, but blocks sit unused while the requests are short. What you buy is
steady streams. Below eight you gain nothing more, and the batches only get smaller.

**What it does not change** is the size of the cache. It limits who may use the pool. On a GPU a
very high limit does take working memory away from the pool, and can fail at start-up.

## `--max-model-len`: the longest request

You may have read that halving this flag halves the memory. This time we leave the cache to the
profile.

**Predict.** From 8,192 to 4,096, which of these halves or doubles: the cache, the server's RAM, or
the maximum concurrency in the log?
"""

# %% length
rows = {}
for length in [8192, 4096]:
    server = start_vllm(f"vllm serve {MODEL} --max-model-len {length}", quiet=True)
    tokens, gib = server.cache().tokens, server.memory_bytes() / 2**30
    rows[length] = {"cache_tokens": tokens, "ram_gib": gib, "concurrency": tokens / length}
    print(server.log("KV cache size"))

# %% length-table
pd.DataFrame(rows).T.round(2)

# %% refuse-text [markdown]
"""
**What it does not change** is the memory. The pool fills its budget either way, and a short
request never took more blocks than it needed. The logged concurrency doubles only because it is
the same cache divided by half the length.

What the flag does is refuse. It bounds the prompt **plus** the answer, so here a prompt of 100
tokens may ask for 3,996 more, and not for 3,997.
"""

# %% refuse tags=["nbval-check-output"]
too_long = synthetic_requests(1, prompt_tokens=100, max_tokens=3997)
refused = run_load(server, too_long, concurrency=1, progress=False).iloc[0]
print(refused.status, refused.error)

# %% batched-text [markdown]
"""
There are two reasons to lower it. vLLM will not start unless one request of full length fits in the cache.
And together with `--max-num-seqs` it sets the worst case: if that many requests of full length fit in
the usable blocks, no traffic can cause a preemption.

## `--max-num-batched-tokens`: the work in one step

A step's tokens are one for each running stream, plus any prompt being read. A prompt that is over
this budget is cut into pieces and read over several steps, which is called *chunked prefill*.

Four users are streaming when a fifth arrives with a prompt of 1,500 tokens. We try each budget
twice and keep the lower times, since noise only adds to them.

**Predict.** With a small budget, who gains and who loses? Will 4,096 and 8,192 differ?
"""


# %% intrude
def intrude() -> dict:
    streams = synthetic_requests(4, prompt_tokens=8, max_tokens=profile().answer_tokens)
    long = synthetic_requests(1, prompt_tokens=1500, max_tokens=1)
    warmup = synthetic_requests(4, max_tokens=2)
    results = run_load(server, streams + long, arrivals=[0, 0, 0, 0, 0.2], warmup=warmup)
    return {"long_ttft": results.ttft.iloc[-1], "itl_max": summarize(results[:4]).itl_max}


# %% batched
rows = {}
for budget in [64] if QUICK else [64, 512, 4096, 8192]:
    flags = f"--max-model-len 2048 --max-num-seqs 16 --max-num-batched-tokens {budget}"
    server = start_vllm(f"vllm serve {MODEL} {flags}", quiet=True)
    tries = pd.DataFrame(intrude() for _ in range(1 if QUICK else 2))
    rows[budget] = {**tries.min(), "cache_tokens": server.cache().tokens}
server.stop()

# %% batched-plot
by_budget = pd.DataFrame(rows).T
plots.sweep(by_budget, "itl_max", "long_ttft", "cache_tokens", flag="--max-num-batched-tokens")

# %% gpu-text [markdown]
"""
A stream gets one token per step, so its longest pause is the longest step. A small budget keeps
steps short, and makes the long prompt wait through more of them. Once the whole prompt fits in one
step, a larger budget does the same work: a gap between 4,096 and 8,192 shows you how much
noise is left.

So there is no best value. Go lower for smooth chat and higher for long documents. The default for
`vllm serve` is 2,048 on a 24 GB card and 8,192 on an H100.

**What it does not change** is which requests are accepted, or a cache whose size you set in bytes.
On a GPU larger steps need more working memory, which leaves the pool a little smaller.

## On a GPU

The next cells need an NVIDIA GPU. Elsewhere they say so and are skipped.

`--gpu-memory-utilization` is not the cache's share. It is vLLM's **whole** budget, as a share of
the card, and it defaults to 0.92. The cache gets what is left after the weights and working
memory. The sweep includes one value that is too low and one that is too high.
"""

# %% gpu-fraction
from servinglab import ServerError, needs_gpu, watch_gpu

if needs_gpu():
    for fraction in [0.005, 0.9] if QUICK else [0.005, 0.6, 0.75, 0.9, 1.0]:
        command = f"vllm serve {MODEL} --enforce-eager --gpu-memory-utilization {fraction}"
        try:
            with start_vllm(command, quiet=True) as server:
                print(fraction, server.cache().tokens)
        except ServerError as error:
            print(fraction, error.cause)

# %% eager-text [markdown]
"""
Running out of memory has several causes, with opposite cures, so read the message before you turn the flag.

| The log says | Do this |
|:-|:-|
| Free memory at start-up is less than the budget | **Lower** the fraction, or stop what else uses the card. |
| There is no memory for cache blocks | **Raise** it, or lower `--max-model-len`. |
| The weights do not fit | Use a smaller or a quantised model. |

Some guides say to start at 0.6 on a card under 10 GB. There the weights may take all of that. Start
from the share that `nvidia-smi` shows free, less about 0.05. Chapter 18 has drills for these
errors.

`--enforce-eager` turns off compilation and *CUDA graphs*, which record a step's GPU calls once and
then replay them. It is a switch for debugging and for quick starts, and on a GPU it usually makes
decoding slower. The next cell measures that. It also prints the *attention backend*, the code that
computes attention. FlashAttention is a fast one. vLLM brings its own copy, so installing
`flash-attn` gains nothing.
"""

# %% gpu-eager
if needs_gpu():
    for flag in ["--enforce-eager", "--no-enforce-eager"]:
        with start_vllm(f"vllm serve {MODEL} {flag}", quiet=True) as server:
            results = run_load(server, synthetic_requests(4, max_tokens=256), concurrency=1)
            speed = 1 / summarize(results).itl_p50
            print(f"{flag}: start {server.startup_seconds:.0f} s, {speed:.0f} tokens/s")
            print(server.log("Using .*backend|Graph capturing finished|KV cache size"))

# %% smi-text [markdown]
"""
Finally we sample `nvidia-smi` every second, before and after tuning a batch limit that is far too
low.

**Predict.** Could you tell from these two charts which server does more work?
"""

# %% gpu-smi
if needs_gpu():
    for limit in [2, 64]:
        with start_vllm(f"vllm serve {MODEL} --max-num-seqs {limit}") as server, watch_gpu() as gpu:
            results = run_load(server, synthetic_requests(64, max_tokens=512), concurrency=64)
        print(f"{summarize(results).tokens_per_s:.0f} tokens/s")
        plots.over_time(gpu, "memory_mib", "utilization")

# %% takeaways [markdown]
"""
On a GPU, `nvidia-smi` shows flat memory, because the pool is allocated at start-up. Utilisation says only that some work was
running, not how much. Judge your tuning by vLLM's own metrics and by latency.

## Takeaways

| You see | Turn | It will not |
|:-|:-|:-|
| Preemptions, with a full cache | More cache, or a lower `--max-num-seqs` | Remove the waiting, unless you add cache |
| Requests waiting, with cache to spare | A higher `--max-num-seqs` | Enlarge the cache |
| No start, because one request does not fit | A lower `--max-model-len` | Free any memory |
| Streams that freeze when long prompts arrive | A lower `--max-num-batched-tokens` | Read those prompts sooner |

In the lab you get a fixed budget and twenty users, and must serve them without a preemption.
"""
