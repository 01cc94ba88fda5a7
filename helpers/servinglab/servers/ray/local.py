"""A Ray cluster on this machine: every node a real `ray start`, on loopback."""

import os
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from pathlib import Path
from typing import Any

from servinglab.display import card, show
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.servers import listeners, ray_command, serve_config
from servinglab.servers.commands import run_command
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.processes import identify
from servinglab.servers.ray_cluster import RayCluster
from servinglab.servers.ray_command import StartCommand
from servinglab.servers.ray_driver import Driver
from servinglab.servers.supervisor import LOG_TAIL_BYTES, Supervised

OWNER = "Ray"
MOST_WORKERS = 8
START_SECONDS = 300


class Node:
    """A worker that `add_node` started."""

    def __init__(self, name: str, process: Supervised) -> None:
        self.name = name
        self._process = process
        # Asked politely, a node drains for 30 s.
        process.before_stop = process.kill

    def __repr__(self) -> str:
        return f"<Node {self.name}>"

    @property
    def running(self) -> bool:
        return self._process.running

    def kill(self) -> None:
        """End all its processes at once, as a power cut would."""
        self._process.stop()


class LocalCluster(RayCluster):
    def __init__(
        self, given: StartCommand, *, quiet: bool, variables: Mapping[str, str] | None = None
    ) -> None:
        began = time.monotonic()
        control, dashboard = (_port(given, flag) for flag in ("--port", "--dashboard-port"))
        http, *metrics = (Port(flag=use, server=OWNER) for use in ("http", "autoscaler", "metrics"))
        words = given.completed(
            "head",
            {
                "--port": control.number,
                "--include-dashboard": "false",  # It is a dozen processes.
                "--dashboard-port": dashboard.number,
            },
        )
        self._variables = ray_command.node_variables() | {
            **(variables or {}),
            "AUTOSCALER_METRIC_PORT": str(metrics[0].number),
            "DASHBOARD_METRIC_PORT": str(metrics[1].number),
        }
        super().__init__(self._start(OWNER, words, [control, dashboard, http, *metrics]))
        self.address = f"{LOOPBACK}:{control.number}"
        self.host, self.port = LOOPBACK, http.number
        self._workers: list[Node] = []
        found_at = {"RAY_ADDRESS": self.address, ray_command.IS_LOCAL: "1"}
        found_at["RAY_DASHBOARD_ADDRESS"] = f"http://{LOOPBACK}:{dashboard.number}"
        self._driver = Driver(ray_command.client_variables() | found_at)
        self._owner.before_stop = self._leave
        try:
            self._connect()
        except BaseException:
            self.stop()
            raise
        if not quiet:
            self._announce(self._owner, self.address, time.monotonic() - began)

    @property
    def workers(self) -> list[Node]:
        """The workers that have not been killed."""
        return [worker for worker in self._workers if worker.running]

    def add_node(self, command: str | Sequence[str] = "ray start", *, quiet: bool = False) -> Node:
        return self._join(StartCommand(command, head=False), self.address, {}, quiet=quiet)

    def _join(
        self, given: StartCommand, address: str, variables: Mapping[str, str], *, quiet: bool
    ) -> Node:
        self._ray()
        if len(self.workers) >= MOST_WORKERS:
            raise BadInputError(_("A local cluster has at most {most} workers.", most=MOST_WORKERS))
        began = time.monotonic()
        name = f"worker-{len(self._workers) + 1}"
        # The machine's GPUs are the head's. A second claim would put two models on one card.
        words = given.completed(name, {"--address": address, "--num-gpus": 0})
        process = self._start(f"{OWNER} {name}", words, variables=variables)
        node = Node(name, process)
        self._workers.append(node)
        process.wait_until(_started(process), timeout=START_SECONDS)
        if not quiet:
            self._announce(process, name, time.monotonic() - began)
        return node

    def deploy(self, config: str | Path, *, timeout: float = 900) -> None:
        applications = serve_config.read(config).applications
        self._start_serve()  # Started by the file instead, it might listen on every interface.
        if not self.dashboard_url:
            raise BadInputError(_("`serve deploy` needs a head with `--include-dashboard true`."))
        serve = Path(sys.executable).with_name("serve")
        run_command([str(serve), "deploy", str(Path(config).absolute())], timeout=timeout)
        for application in applications:
            self.wait_until_running(application.name, timeout=timeout)

    def _start(
        self,
        name: str,
        words: list[str],
        ports: Sequence[Port] = (),
        variables: Mapping[str, str] | None = None,
    ) -> Supervised:
        env = {**self._variables, **(variables or {})}
        return Supervised(name, ray_command.executable(words), env=env, ports=ports, shown_as=words)

    def _connect(self) -> None:
        import_module("ray.serve")  # This takes a second, and the head needs several.
        self._owner.wait_until(_started(self._owner), timeout=START_SECONDS)
        itself = list(filter(None, [identify(os.getpid())]))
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
        nodes = [self._owner, *(worker._process for worker in self.workers)]
        try:
            listeners.require_loopback(OWNER, (p for node in nodes for p in node.processes()))
        except ServerError:
            self.stop()
            raise

    def _ray(self) -> Any:
        log = "" if self._owner.running else self._owner.log()
        if found := re.search(f"{listeners.STOPPED}(.*)", log):
            self.stop()
            raise listeners.exposure(OWNER, found[1].split())
        return super()._ray()

    def _messages(self, name: str) -> str:
        """On a GPU, vLLM's engine is a process of its own, and tells Serve only that it failed."""
        messages = super()._messages(name)
        if "Engine core initialization failed" not in messages:
            return messages
        newest_first = sorted(self._logs.glob("worker-*"), key=os.path.getmtime, reverse=True)
        logs = (path.read_text(errors="replace")[-LOG_TAIL_BYTES:] for path in newest_first)
        return next((log for log in logs if "EngineCore failed to start" in log), "") + messages

    def _start_serve(self) -> None:
        # The nodes share one address, so only one of them can have the HTTP port.
        http = {"host": self.host, "port": self.port}
        self._serve().start(proxy_location="HeadOnly", http_options=http)

    def _leave(self) -> None:
        self._driver.disconnect()
        for worker in self._workers:
            worker.kill()
        self._owner.kill()

    def _announce(self, process: Supervised, where: str, seconds: float) -> None:
        show(
            lambda: card(
                _("Ray is ready after {seconds:.0f} s: {where}", seconds=seconds, where=where),
                tone="good",
                code=process.command,
            )
        )


def _started(process: Supervised) -> Callable[[], bool]:
    return lambda: "Ray runtime started" in process.log()


def _port(command: StartCommand, flag: str) -> Port:
    return Port(command.wanted_port(flag), flag, server=OWNER)
