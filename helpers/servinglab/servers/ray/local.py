"""A Ray cluster on this machine: every node a real `ray start`, on loopback."""

import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path

from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.servers import listeners
from servinglab.servers.commands import run_command
from servinglab.servers.handle import Handle
from servinglab.servers.launch import Command, Env, launch
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.processes import this_process
from servinglab.servers.ray import serve_config
from servinglab.servers.ray.cluster import OWNER, RayCluster
from servinglab.servers.ray.command import (
    IS_LOCAL,
    StartCommand,
    client_variables,
    executable,
    node_variables,
    user_variables,
)
from servinglab.servers.ray.driver import Driver
from servinglab.servers.supervisor import LOG_TAIL_BYTES, Supervised

MOST_WORKERS = 8
_STARTED = "Ray runtime started"

chosen_variables: dict[str, str] = {}  # the user's `env`, while its cluster runs


class Node(Handle):
    """A worker that `add_node` started. `name` is what the cluster's tables call it."""

    def __init__(self, process: Supervised, name: str) -> None:
        super().__init__(process)
        self.name = name
        process.before_stop = process.kill  # Asked politely, a node drains for 30 s.

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    @property
    def running(self) -> bool:
        """Whether the node is still running."""
        return self.process.running

    def kill(self) -> None:
        """End all the node's processes at once, as a power cut would."""
        self.stop()

    def sign_off(self) -> None:
        """End the node with SIGTERM, so that it can tell the head that it is leaving."""
        self.process.before_stop = None
        self.stop()

    def has_started(self) -> bool:
        return _STARTED in self.process.log()

    def ready_text(self) -> str:
        return _ready(self.startup_seconds, self.name)


class LocalCluster(RayCluster):
    """A cluster whose nodes all run on this machine, and end with this process."""

    def __init__(self, process: Supervised) -> None:
        super().__init__(process)
        _control, dashboard, http, *_metrics = process.ports
        self.address, self.host, self.port = process.address, LOOPBACK, http
        self._workers: list[Node] = []
        found_at = {"RAY_ADDRESS": self.address, IS_LOCAL: "1"}
        found_at["RAY_DASHBOARD_ADDRESS"] = f"http://{LOOPBACK}:{dashboard}"
        self._driver = Driver(client_variables() | found_at)
        process.before_stop = self._leave
        import_module("ray.serve")  # This takes a second, while the head needs several.

    @property
    def workers(self) -> list[Node]:
        """The workers that have not been killed."""
        return [worker for worker in self._workers if worker.running]

    def add_node(
        self, command: str | Sequence[str] = "ray start", *, env: Env = None, quiet: bool = False
    ) -> Node:
        return self.add_node_via(self.process.ports[0], command, env=env, quiet=quiet)

    def add_node_via(
        self, port: int, command: str | Sequence[str], *, env: Env = None, quiet: bool = False
    ) -> Node:
        """As `add_node`, but the worker looks for its head at this loopback `port`."""
        given, variables = StartCommand(command, head=False), user_variables(env)
        self.require_running()
        if len(self.workers) >= MOST_WORKERS:
            raise BadInputError(_("A local cluster has at most {most} workers.", most=MOST_WORKERS))
        name = f"worker-{len(self._workers) + 1}"
        # The machine's GPUs are the head's. A second claim would put two models on one card.
        words = given.completed(name, {"--address": f"{LOOPBACK}:{port}", "--num-gpus": 0})
        run = Command(executable(words), self.process.env, shown_as=words)

        def handle(process: Supervised) -> Node:
            self._workers.append(Node(process, name))
            return self._workers[-1]

        return launch(f"{OWNER} {name}", lambda: run, handle, ports={}, env=variables, quiet=quiet)

    def deploy(self, config: str | Path, *, timeout: float = 900) -> None:
        applications = serve_config.read(config).applications
        self._start_serve()  # Started by the file instead, it might listen on every interface.
        if not self.dashboard_url:
            raise BadInputError(_("`serve deploy` needs a head with `--include-dashboard true`."))
        serve = Path(sys.executable).with_name("serve")
        run_command([str(serve), "deploy", str(Path(config).absolute())], timeout=timeout)
        for application in applications:
            self.wait_until_running(application.name, timeout=timeout)

    def require_running(self) -> None:
        log = "" if self.process.running else self.process.log()
        if found := re.search(f"{listeners.STOPPED}(.*)", log):
            self.stop()
            raise listeners.exposure(OWNER, found[1].split())
        super().require_running()

    def messages(self, name: str = "default") -> str:
        messages = super().messages(name)
        # On a GPU, vLLM's engine is a process of its own, and tells Serve only that it failed.
        if "Engine core initialization failed" not in messages:
            return messages
        newest_first = sorted(self._logs.glob("worker-*"), key=os.path.getmtime, reverse=True)
        logs = (path.read_text(errors="replace")[-LOG_TAIL_BYTES:] for path in newest_first)
        return next((log for log in logs if "EngineCore failed to start" in log), "") + messages

    def has_started(self) -> bool:
        return _STARTED in self.process.log()

    def ready_text(self) -> str:
        return _ready(self.startup_seconds, self.address)

    def finish_start(self) -> None:
        itself = [this_process()]
        not_rays = listeners.exposed(itself)
        context = self._driver.connect(self.address, loopback=True)
        if addresses := listeners.exposed(itself) - not_rays:  # A driver listens too.
            raise listeners.exposure(OWNER, addresses)
        self.dashboard_url = f"http://{context.dashboard_url}" if context.dashboard_url else ""
        self._logs = Path(context.address_info["session_dir"], "logs")
        self._start_serve()
        self._require_loopback()

    def _wait(self, name: str, ready: Callable[[], bool], timeout: float) -> None:
        def safely_ready() -> bool:
            done = ready()
            self._require_loopback()  # Each replica opens a port of its own.
            return done

        super()._wait(name, safely_ready, timeout)

    def _require_loopback(self) -> None:
        nodes = [self.process, *(worker.process for worker in self.workers)]
        try:
            listeners.require_loopback(OWNER, (p for node in nodes for p in node.processes()))
        except ServerError:
            self.stop()
            raise

    def _start_serve(self) -> None:
        # The nodes share one address, so only one of them can have the HTTP port.
        http = {"host": self.host, "port": self.port}
        self._serve().start(proxy_location="HeadOnly", http_options=http)

    def _leave(self) -> None:
        chosen_variables.clear()
        self._driver.disconnect()
        for worker in self._workers:
            worker.kill()
        self.process.kill()


def start_local_cluster(
    given: StartCommand, variables: Mapping[str, str], *, quiet: bool
) -> LocalCluster:
    """Start a head with the result of `user_variables`, connect to it, and start Serve."""

    def command(control: int, dashboard: int, _http: int, autoscaler: int, metrics: int) -> Command:
        # The dashboard is off by default, because it is a dozen processes.
        flags = {"--port": control, "--include-dashboard": "false", "--dashboard-port": dashboard}
        words = given.completed("head", flags)
        ours = {"AUTOSCALER_METRIC_PORT": str(autoscaler), "DASHBOARD_METRIC_PORT": str(metrics)}
        return Command(executable(words), node_variables() | ours, shown_as=words)

    ports = {flag: given.wanted_port(flag) for flag in ("--port", "--dashboard-port")}
    ports |= dict.fromkeys(["http", "autoscaler", "metrics"])
    cluster = launch(OWNER, command, LocalCluster, ports=ports, env=variables, quiet=quiet)
    chosen_variables.update(variables)
    return cluster


def _ready(seconds: float, where: str) -> str:
    return _("Ray is ready after {seconds:.0f} s: {where}", seconds=seconds, where=where)
