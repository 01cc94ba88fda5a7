"""A real Prometheus, under the supervisor."""

import base64
import json
import re
import secrets
import signal
import tempfile
import time
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import bcrypt
import pandas as pd
import psutil

from servinglab.diagnose import startup
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.servers.flags import Flags
from servinglab.servers.handle import Server
from servinglab.servers.launch import Command, Env, launch
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.supervisor import Supervised, split_command
from servinglab.servers.waiting import wait

__all__ = ["Prometheus", "start_prometheus"]

LONGEST_QUERY = 10_000
USER = "learner"
_PASSWORD = secrets.token_hex(16)  # One for each kernel, so a browser's login outlasts a restart.
_RELOADED = "Completed loading of configuration file"


class Prometheus(Server):
    """A running Prometheus, as `start_prometheus` returns it. Times are Unix seconds.

    `user` and `password` log a browser in at `url`.
    """

    def __init__(self, process: Supervised, *, has_our_login: bool) -> None:
        self.user, self.password = USER, _PASSWORD
        self._has_our_login = has_our_login
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        super().__init__(process, {"Authorization": f"Basic {login}"})

    def query(self, promql: str, *, at: float | None = None) -> "pd.Series[float]":
        """Evaluate `promql` now, or `at` a time. Returns a value for each series, by its labels."""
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
        """Evaluate `promql` every `step` seconds, from `start` until `end` or now.

        Returns a column for each series, indexed by the seconds since `start`.
        """
        end = time.time() if end is None else end
        data = self._ask("query_range", promql, start=start, end=end, step=step)
        columns = {
            _name(row["metric"]): {round(at - start, 2): float(v) for at, v in row["values"]}
            for row in data["result"]
        }
        steps = [round(index * step, 2) for index in range(int((end - start) / step) + 1)]
        return pd.DataFrame(columns, index=pd.Index(steps, name="seconds"), dtype=float)

    def wait_for(self, promql: str, *, timeout: float = 120) -> None:
        """Wait until `promql` returns any series. After `timeout` seconds, raise `ServerError`."""
        wait(promql, lambda: not self.query(promql).empty, timeout, status=lambda: "")

    def targets(self) -> pd.DataFrame:
        """Return each target's `scrapeUrl`, `health` and `lastError`, indexed by job."""
        active = json.loads(self.fetch("/api/v1/targets"))["data"]["activeTargets"]
        columns = ["job", "scrapeUrl", "health", "lastError"]
        table = pd.DataFrame([row | row["labels"] for row in active], columns=columns)
        return table.set_index("job").sort_index()

    def reload(self) -> None:
        """Read the config and the rules again. After a mistake, the old ones stay in force."""
        process = self.process
        self.fetch("/-/ready")
        logged = len(process.log())
        for each in process.processes():
            if psutil.Process(each.pid).name() == "prometheus":
                each.send(signal.SIGHUP)
        ended = re.compile(f"{_RELOADED}|Error reloading config.*\n")
        wait("reload", lambda: bool(ended.search(process.log()[logged:])), 60, status=lambda: "")
        if _RELOADED not in (log := process.log()[logged:]):
            cause = _why(log, 1)
            raise ServerError(f"{_('Prometheus kept its old config.')}\n{cause}", cause=cause)

    def _ask(self, route: str, promql: str, **options: float) -> Any:
        if not isinstance(promql, str) or not 0 < len(promql) <= LONGEST_QUERY:
            raise BadInputError(
                _("A query is text, of 1 to {most} characters.", most=LONGEST_QUERY)
            )
        page = self.fetch(f"/api/v1/{route}?{urlencode({'query': promql, **options})}")
        return json.loads(page)["data"]

    def has_started(self) -> bool:
        return self.answers("/-/ready")

    def ready_text(self) -> str:
        text = super().ready_text()
        if self._has_our_login:
            text += "\n" + _(
                "In a browser, log in as `{user}` with this handle's `password`.", user=USER
            )
        return text


def start_prometheus(
    command: str | Sequence[str], *, env: Env = None, name: str = "Prometheus", quiet: bool = False
) -> Prometheus:
    """Run a `prometheus --config.file FILE` command, and return a `Prometheus` once it answers.

    It listens on loopback, and wants a random password unless you give a `--web.config.file`.
    Without `--storage.tsdb.path`, its data is deleted when it ends. `env` adds variables. A
    server of the same `name` is replaced, and `quiet` shows nothing.
    """
    given = Flags(split_command(command))
    if given.words[0] != "prometheus" or not (config := given.value("--config.file")):
        start = "prometheus --config.file FILE"
        raise BadInputError(_("The command must begin with `{start}`.", start=start))
    if not Path(config).is_file():
        raise BadInputError(_("There is no file {file}.", file=config))
    given.require_loopback("--web.listen-address")

    def completed(port: int) -> Command:
        shown = [*given.words, "--web.listen-address", f"{LOOPBACK}:{port}"]
        scratch = tempfile.mkdtemp(prefix="servinglab-prometheus-")
        ours = {"--storage.tsdb.path": f"{scratch}/data", "--web.config.file": _web_config(scratch)}
        added = [f"{flag}={value}" for flag, value in ours.items() if not given.has(flag)]
        cleanup = ["rm", "-rf", scratch]
        return Command([*shown, *added], shown_as=shown, cleanup=cleanup, explain=_why)

    handle = partial(Prometheus, has_our_login=not given.has("--web.config.file"))
    return launch(name, completed, handle, env=env, quiet=quiet, timeout=120)


def _web_config(folder: str) -> str:
    # The password is too long to guess, so the cheapest hash is enough.
    hashed = bcrypt.hashpw(_PASSWORD.encode(), bcrypt.gensalt(rounds=4)).decode()
    path = Path(folder, "web.yml")
    path.write_text(json.dumps({"basic_auth_users": {USER: hashed}}))
    return str(path)


def _name(labels: Mapping[str, str]) -> str:
    pairs = (f"{key}={json.dumps(value)}" for key, value in labels.items() if key != "__name__")
    return f"{labels.get('__name__', '')}{{{', '.join(pairs)}}}"


def _why(log: str, status: int) -> str:
    errors = re.findall(r'level=error.*?err="(.*)"$', log, re.MULTILINE)
    said = [error.replace('\\"', '"').replace("\\n", " ") for error in errors[:1]]
    return f"> {said[0][: startup.LONGEST_EVIDENCE]}" if said else startup.explain(log, status)
