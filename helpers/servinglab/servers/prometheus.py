"""A real Prometheus, under the supervisor."""

import base64
import json
import re
import secrets
import signal
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import bcrypt
import pandas as pd
import psutil

from servinglab.diagnose import startup
from servinglab.display import Output, Progress, card, show
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.servers.flags import Flags
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, split_command, stop_named

LONGEST_QUERY = 10_000
USER = "learner"
_PASSWORD = secrets.token_hex(16)  # One for each kernel, so a browser's login outlasts a restart.
_RELOADED = "Completed loading of configuration file"


class Prometheus(Server):
    """A running server, as `start_prometheus` returns it. Times are Unix seconds."""

    def __init__(self, url: str, process: Supervised) -> None:
        self.user, self.password = USER, _PASSWORD
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        super().__init__(url, process, {"Authorization": f"Basic {login}"})

    def __repr__(self) -> str:
        return f"<Prometheus at {self.url}>"

    def query(self, promql: str, *, at: float | None = None) -> "pd.Series[float]":
        """One value for each series, now or `at` a time. The index holds the series' labels."""
        data = self._ask("query", promql, time=time.time() if at is None else at)
        if data["resultType"] == "scalar":
            return pd.Series({"{}": float(data["result"][1])})
        if data["resultType"] != "vector":
            raise BadInputError(_("That gives a range of samples. Wrap it, for example in `rate`."))
        values = {_name(row["metric"]): float(row["value"][1]) for row in data["result"]}
        return pd.Series(values, dtype=float).sort_index()

    def query_range(
        self, promql: str, start: float, end: float | None = None, *, step: float = 1
    ) -> pd.DataFrame:
        """A column for each series, and a row for each step, in seconds since `start`."""
        end = time.time() if end is None else end
        data = self._ask("query_range", promql, start=start, end=end, step=step)
        columns = {
            _name(row["metric"]): {round(at - start, 2): float(v) for at, v in row["values"]}
            for row in data["result"]
        }
        steps = [round(index * step, 2) for index in range(int((end - start) / step) + 1)]
        return pd.DataFrame(columns, index=pd.Index(steps, name="seconds"), dtype=float)

    def wait_for(self, promql: str, *, timeout: float = 120) -> None:
        """Wait until the query returns any series."""
        self._wait(lambda: not self.query(promql).empty, promql, timeout)

    def targets(self) -> pd.DataFrame:
        """Each target's `health` and `lastError`, by job."""
        active = json.loads(self._fetch("/api/v1/targets"))["data"]["activeTargets"]
        columns = ["job", "scrapeUrl", "health", "lastError"]
        table = pd.DataFrame([row | row["labels"] for row in active], columns=columns)
        return table.set_index("job").sort_index()

    def reload(self) -> None:
        """Read the config and the rules again. After a mistake, the old ones stay in force."""
        process = self._own()
        self._fetch("/-/ready")
        logged = len(process.log())
        for each in process.processes():
            if psutil.Process(each.pid).name() == "prometheus":
                each.send(signal.SIGHUP)
        ended = re.compile(f"{_RELOADED}|Error reloading config.*\n")
        self._wait(lambda: bool(ended.search(process.log()[logged:])), "reload", 60)
        if _RELOADED not in (log := process.log()[logged:]):
            cause = _why(log, 1)
            raise ServerError(f"{_('Prometheus kept its old config.')}\n{cause}", cause=cause)

    def _ask(self, route: str, promql: str, **options: float) -> Any:
        if not isinstance(promql, str) or not 0 < len(promql) <= LONGEST_QUERY:
            raise BadInputError(
                _("A query is text, of 1 to {most} characters.", most=LONGEST_QUERY)
            )
        page = self._fetch(f"/api/v1/{route}?{urlencode({'query': promql, **options})}")
        return json.loads(page)["data"]

    def _wait(self, done: Callable[[], bool], what: str, timeout: float) -> None:
        deadline = time.monotonic() + timeout
        with Progress() as progress:
            while not done():
                if time.monotonic() > deadline:
                    raise ServerError(
                        _("Gave up on {name} after {seconds:g} s.", name=what, seconds=timeout)
                    )
                time.sleep(0.2)
                progress.update(what)


def start_prometheus(
    command: str | Sequence[str], *, name: str = "Prometheus", quiet: bool = False
) -> Prometheus:
    """Run a `prometheus --config.file FILE` command, and wait until it answers.

    It listens on loopback, and wants a random password unless you give a `--web.config.file`.
    Without `--storage.tsdb.path`, its data is deleted when it ends.
    """
    given = Flags(split_command(command))
    if given.words[0] != "prometheus" or not (config := given.value("--config.file")):
        start = "prometheus --config.file FILE"
        raise BadInputError(_("The command must begin with `{start}`.", start=start))
    if not Path(config).is_file():
        raise BadInputError(_("There is no file {file}.", file=config))
    given.require_loopback("--web.listen-address")
    stop_named(name)
    port = Port(server=name)
    shown = [*given.words, "--web.listen-address", f"{LOOPBACK}:{port.number}"]
    scratch = tempfile.mkdtemp(prefix="servinglab-prometheus-")
    ours = {"--storage.tsdb.path": f"{scratch}/data", "--web.config.file": _web_config(scratch)}
    added = [f"{flag}={value}" for flag, value in ours.items() if not given.has(flag)]
    process = Supervised(
        name,
        [*shown, *added],
        ports=[port],
        shown_as=shown,
        cleanup=["rm", "-rf", scratch],
        explain=_why,
    )
    server = Prometheus(f"http://{LOOPBACK}:{port.number}", process)
    process.wait_until(lambda: server._answers("/-/ready"), timeout=120)
    if not quiet:
        login = not given.has("--web.config.file")
        show(lambda: _ready_card(server.url, process.command, login=login))
    return server


def _web_config(folder: str) -> str:
    # The password is too long to guess, so the cheapest hash is enough.
    hashed = bcrypt.hashpw(_PASSWORD.encode(), bcrypt.gensalt(rounds=4)).decode()
    path = Path(folder, "web.yml")
    path.write_text(json.dumps({"basic_auth_users": {USER: hashed}}))
    return str(path)


def _ready_card(url: str, command: str, *, login: bool) -> Output:
    text = _("Ready at {url}", url=url)
    if login:
        text += "\n" + _(
            "In a browser, log in as `{user}` with this handle's `password`.", user=USER
        )
    return card(text, tone="good", code=command)


def _name(labels: Mapping[str, str]) -> str:
    pairs = (f"{key}={json.dumps(value)}" for key, value in labels.items() if key != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


def _why(log: str, status: int) -> str:
    errors = re.findall(r'level=error.*?err="(.*)"$', log, re.MULTILINE)
    said = [error.replace('\\"', '"').replace("\\n", " ") for error in errors[:1]]
    return f"> {said[0][: startup.LONGEST_EVIDENCE]}" if said else startup.explain(log, status)
