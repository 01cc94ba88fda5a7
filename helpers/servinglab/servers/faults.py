"""A proxy that makes a real upstream misbehave on request."""

import json
import math
import secrets
import sys

import pandas as pd

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.load.openai_target import checked_url
from servinglab.load.workload import MOST_REQUESTS, require_count
from servinglab.paths import PACKAGE
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, stop_named


class FaultProxy(Server):
    """A running proxy, as `start_fault_proxy` returns it."""

    def __repr__(self) -> str:
        return f"<FaultProxy at {self.url}>"

    def inject(
        self,
        *,
        status: int | None = None,
        retry_after: int | str | None = None,
        message: str = "An injected fault.",
        delay: float = 0,
        together: bool = False,
        cut_after: int | None = None,
        model: str | None = None,
        times: int | None = 1,
    ) -> None:
        """Spoil the next `times` calls, or with None every call, for one `model` or for any.

        A call waits `delay` seconds. Then it gets `status`, or it is passed on, and its reply is
        cut after `cut_after` events. Faults are used up in the order that they were given.
        With `together`, calls that arrive during another's delay go on with it, as after a stall.
        """
        if status is not None and status not in range(400, 600):
            raise BadInputError(_("`status` must be an error code, from 400 to 599."))
        if not (0 <= delay < math.inf and (cut_after is None or cut_after in range(10_000))):
            raise BadInputError(_("`delay` and `cut_after` are numbers, zero or more."))
        if times is not None:
            require_count("times", times, MOST_REQUESTS)
        fault = {"status": status, "message": message, "delay": delay, "cut_after": cut_after}
        fault["together"] = together
        header = None if retry_after is None else " ".join(str(retry_after).split())
        self._fetch("/_faults", fault | {"retry_after": header, "model": model, "times": times})

    def reset(self) -> None:
        """Forget the faults and the calls."""
        self._fetch("/_reset", {})

    def calls(self) -> pd.DataFrame:
        """The calls since `reset`: when each came, its model, the calls then open, its outcome."""
        columns = ["seconds", "model", "in_flight", "outcome"]
        calls = pd.DataFrame(json.loads(self._fetch("/_calls")), columns=columns)
        return calls.assign(seconds=calls["seconds"] - calls["seconds"].min())


def start_fault_proxy(upstream_url: str, *, name: str = "fault proxy") -> FaultProxy:
    """Start a proxy in front of an OpenAI-compatible server. It has no faults until `inject`."""
    upstream = checked_url(upstream_url)
    stop_named(name)
    port = Port(server=name)
    command = [sys.executable, "-P", str(PACKAGE / "apps/fault_proxy.py"), str(port.number)]
    key = secrets.token_urlsafe()
    process = Supervised(name, [*command, upstream], env={"FAULT_PROXY_KEY": key}, ports=[port])
    headers = {"Authorization": f"Bearer {key}"}
    proxy = FaultProxy(f"http://{LOOPBACK}:{port.number}", process, headers)
    process.wait_until(lambda: proxy._answers("/_calls"), timeout=120)
    return proxy
