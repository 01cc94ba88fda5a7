"""Checks for lab 04. Each starts a server with the learner's flags."""

from collections.abc import Callable
from itertools import accumulate

from servinglab.checks.observe import all_succeeded, started_with
from servinglab.checks.outcome import Wrong, call, compare, exercise, number
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.workload import synthetic_requests
from servinglab.machine.profiles import profile
from servinglab.memory.pool import blocks_needed
from servinglab.servers.vllm import VllmServer

BLOCK_SIZE = 32
USERS, PROMPT, ANSWER, BLOCKS, LEAST_RUNNING = 20, 24, 64, 31, 8
LONG_PROMPT, FEWEST_STEPS, MOST_STEPS = 1024, 8, 40


@exercise
def requests_that_fit(function: Callable[..., int]) -> str:
    cases = (101, 32, 50, 90), (40, 16, 20, 44), (31, 32, 24, 64), (4, 128, 300, 200)
    for blocks, size, prompt, output in cases:
        each = blocks_needed(prompt + output, size)
        answer = number(call(function, blocks, size, prompt, output))
        whole = _("A request holds whole blocks. Round its length up first.")
        mistakes: dict[float, str] = {
            (blocks - 1) // blocks_needed(prompt, size): _("The answer's tokens need blocks too."),
            (blocks - 1) * size // (prompt + output): whole,
            blocks * size // (prompt + output): whole,
        }
        if blocks % each == 0:
            mistakes[blocks // each] = _("vLLM keeps one block that no request can use.")
        otherwise = _(
            "You gave {answer:g}. Divide usable blocks by blocks per request.", answer=answer
        )
        compare(answer, (blocks - 1) // each, mistakes, otherwise)
    return _("With no more requests running than this, none is ever preempted.")


@exercise
def length_limit(flags: str, model: str) -> str:
    requests = [synthetic_requests(1, prompt_tokens=size, max_tokens=20)[0] for size in (380, 381)]
    with started_with(model, [], flags) as server:
        fits, too_long = run_load(server, requests, concurrency=2)["ok"]
    if not fits:
        raise Wrong(_("The allowed request was refused. The limit covers prompt plus answer."))
    if too_long:
        raise Wrong(_("The request that is too long was served. Which flag bounds one request?"))
    return _("400 tokens were served, and 401 were refused.")


@exercise
def smooth_streams(flags: str, model: str) -> str:
    with started_with(model, ["--max-model-len", "2048", "--max-num-seqs", "8"], flags) as server:
        steps = _steps_during_prefill(server)
    if steps < FEWEST_STEPS:
        raise Wrong(
            _(
                "Tokens that reached the stream meanwhile: {count}. It gets one per step, so "
                "the prompt must be cut into more steps.",
                count=steps,
            )
        )
    if steps > MOST_STEPS:
        raise Wrong(_("The prompt took {count} steps. Let each step do more.", count=steps))
    return _("The stream received {count} tokens while the long prompt was read.", count=steps)


@exercise
def no_preemptions(flags: str, model: str) -> str:
    given = f"--block-size {BLOCK_SIZE} --num-gpu-blocks-override {BLOCKS} --max-model-len 256"
    requests = synthetic_requests(USERS, prompt_tokens=PROMPT, max_tokens=ANSWER)
    with started_with(model, given.split(), flags) as server:
        if server.cache().tokens > BLOCKS * BLOCK_SIZE:
            raise Wrong(_("That makes the cache larger, and the budget is fixed."))
        with server.watch(0.05) as recording:
            all_succeeded(run_load(server, requests, concurrency=USERS))
    running = int(recording.peak("vllm:num_requests_running"))
    if preemptions := int(recording.increase("vllm:num_preemptions_total")):
        raise Wrong(
            _(
                "Preemptions: {count}, with up to {running} requests running. How many fit once "
                "they reach full length?",
                count=preemptions,
                running=running,
            )
        )
    if running < LEAST_RUNNING:
        raise Wrong(_("No preemptions, but only {running} ran at once. More fit.", running=running))
    return _("No preemptions, with {running} requests running at once.", running=running)


def _steps_during_prefill(server: VllmServer) -> int:
    """How many tokens a running stream gets between a long prompt's arrival and its first token."""
    stream = synthetic_requests(1, prompt_tokens=8, max_tokens=4 * profile().answer_tokens)
    long = synthetic_requests(1, prompt_tokens=LONG_PROMPT, max_tokens=1)
    results = run_load(
        server, stream + long, arrivals=[0, 0.2], warmup=synthetic_requests(1, max_tokens=2)
    )
    streamed, arrived = all_succeeded(results).to_dict("records")
    times = accumulate(streamed["itl"], initial=streamed["start"] + streamed["ttft"])
    return sum(arrived["start"] < time <= arrived["end"] for time in times)
