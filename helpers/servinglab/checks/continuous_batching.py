"""Checks for lab 03."""

import random
import threading
from collections.abc import Callable, Sequence
from typing import Any
from weakref import WeakKeyDictionary

import pandas as pd

from servinglab.checks.observe import all_succeeded, counted
from servinglab.checks.outcome import Wrong, attempted, call, compare, exercise, number
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.load.generator import run_load
from servinglab.load.workload import Request, synthetic_requests
from servinglab.servers.vllm import VllmServer, start_vllm

JOBS, WORKERS = 100, 20
LONGEST_ANSWER = 900

_limits: WeakKeyDictionary[VllmServer, int] = WeakKeyDictionary()


def start_with_secret_limit(model: str) -> VllmServer:
    """The lab's server. Its `--max-num-seqs` is for the learner to find."""
    limit = random.SystemRandom().randint(21, 39)
    flags = ["--max-model-len", "1024", "--block-size", "32", "--max-num-seqs", str(limit)]
    server = start_vllm(["vllm", "serve", model, *flags], quiet=True)
    _limits[server] = limit
    return server


@exercise
def reverse_order(lengths: Sequence[int], server: VllmServer) -> str:
    three = isinstance(attempted(lengths), list | tuple) and len(lengths) == 3
    if not (three and all(isinstance(n, int) and 1 <= n <= LONGEST_ANSWER for n in lengths)):
        raise Wrong(_("Give a list of three whole numbers from 1 to {most}.", most=LONGEST_ANSWER))
    requests = [
        synthetic_requests(1, prompt_tokens=8, max_tokens=length, name=name)[0]
        for name, length in zip("ABC", lengths, strict=True)
    ]
    results = all_succeeded(run_load(server, requests, arrivals=[0, 0.05, 0.1]))
    order = ", ".join(results.sort_values("end")["name"])
    if order == "C, B, A":
        return _("They finished in the order {order}.", order=order)
    if lengths[0] > lengths[1] > lengths[2]:
        raise Wrong(
            _("The order was {order}. Early ones have a head start: widen the gaps.", order=order)
        )
    raise Wrong(_("The order was {order}. Which request must need the fewest steps?", order=order))


@exercise
def throughput(function: Callable[[pd.DataFrame], float], server: VllmServer) -> str:
    good = synthetic_requests(7, prompt_tokens=8, max_tokens=4)
    too_long = synthetic_requests(3, prompt_tokens=8, max_tokens=server.max_model_len)
    results = run_load(server, good + too_long, concurrency=4)
    results[["start", "end"]] += 10
    wall, succeeded = results["end"].max() - results["start"].min(), results["ok"].sum()
    answer = number(call(function, results.copy()))
    overlap = _("Requests overlap, so their latencies do not add up to the time that passed.")
    mistakes = {
        len(results) / wall: _("Some requests failed, and you counted them. Count only `ok` rows."),
        succeeded / results["end"].max(): _(
            "The clock did not start at zero. Subtract the first `start`."
        ),
        succeeded / results["latency"].sum(): overlap,
        len(results) / results["latency"].sum(): overlap,
        succeeded / results.loc[results["ok"], "latency"].sum(): overlap,
    }
    otherwise = _(
        "Divide the successes by the time from the first `start` to the last `end`, over all rows."
    )
    compare(answer, succeeded / wall, mistakes, otherwise)
    return _("Failed requests: {count}. None was counted as work.", count=len(results) - succeeded)


@exercise
def thread_pool(function: Callable[..., list[Any]], server: VllmServer) -> str:
    sender = _Sender(server)

    def run() -> Any:
        try:
            return function(sender.send, JOBS, WORKERS)
        except _InjectedError:
            raise Wrong(_("One failure ended the whole run. Catch it and record it.")) from None

    records, _usage = counted(server, run)
    if sender.calls != JOBS:
        raise Wrong(_("You sent {count} requests, not {total}.", count=sender.calls, total=JOBS))
    if sender.peak > WORKERS:
        raise Wrong(
            _("{peak} were in flight at once. Use only `workers` threads.", peak=sender.peak)
        )
    if sender.peak < WORKERS:
        raise Wrong(
            _(
                "At most {peak} were in flight, not {total}. Submit all the work to a pool of "
                "`workers` threads before you wait for any.",
                peak=sender.peak,
                total=WORKERS,
            )
        )
    fields = {"status", "latency", "error"}
    if not (
        isinstance(records, list)
        and len(records) == JOBS
        and all(isinstance(record, dict) and fields <= set(record) for record in records)
    ):
        raise Wrong(_("Return a dict with `status`, `latency` and `error` for every request."))
    succeeded = sum(record["status"] == 200 and not record["error"] for record in records)
    failed = sum(record["status"] != 200 and bool(record["error"]) for record in records)
    if (succeeded, failed) != (JOBS - sender.failures, sender.failures):
        raise Wrong(_("Record status 200 and no error for a success, and the error for a failure."))
    return _("{done} of {total} requests, {failed} failed", done=JOBS, total=JOBS, failed=failed)


@exercise
def find_limit(function: Callable[[VllmServer], int], server: VllmServer) -> str:
    if server not in _limits:
        raise BadInputError(_("This check needs the server from the lab's start cell."))
    answer = number(counted(server, function, server)[0])
    if answer > _limits[server]:
        raise Wrong(_("Too high. Requests that wait are not in the batch: count the running ones."))
    if answer < _limits[server]:
        raise Wrong(_("Too low. Was anything waiting? Use more users, or longer answers."))
    return _("The server runs with `--max-num-seqs {limit}`.", limit=_limits[server])


class _InjectedError(ConnectionError):
    pass


class _Sender:
    """Sends real requests, counts how many overlap, and drops every 25th."""

    def __init__(self, server: VllmServer) -> None:
        self._server = server
        self._changed = threading.Condition()
        self._in_flight = 0
        self.calls = self.peak = self.failures = 0

    def send(self) -> int:
        with self._changed:
            self.calls += 1
            turn = self.calls
            self._in_flight += 1
            self.peak = max(self.peak, self._in_flight)
            self.failures += turn % 25 == 0
            self._changed.notify_all()
            if turn <= WORKERS:  # Lets every thread start, however fast the server is.
                self._changed.wait_for(
                    lambda: self.peak >= WORKERS, timeout=2 if turn == 1 else 0.2
                )
        try:
            if turn % 25 == 0:
                raise _InjectedError("connection dropped by the check")
            sent = run_load(self._server, [Request("Hello", 1)], concurrency=1, progress=False)
            return int(sent["status"].iloc[0])
        finally:
            with self._changed:
                self._in_flight -= 1
