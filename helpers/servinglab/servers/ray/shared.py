"""A Ray cluster that someone else started. We add our applications, and remove only those."""

import shutil
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from servinglab.display import card, show
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.paths import PACKAGE
from servinglab.servers.launch import Command, launch
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.ray import serve_config, sweep
from servinglab.servers.ray.cluster import OWNER, RayCluster
from servinglab.servers.ray.driver import Driver
from servinglab.servers.supervisor import Supervised


class SharedCluster(RayCluster):
    """A cluster on which this notebook is a guest. Its `process` only stands for the visit."""

    def __init__(
        self, process: Supervised, address: str, prefix: str, ship: Sequence[Path]
    ) -> None:
        super().__init__(process, prefix)
        self.address = address
        self._ship = ship
        self._driver = Driver(process.env)
        process.before_stop = self._leave

    def deploy(self, config: str | Path, *, timeout: float = 900) -> None:
        # `serve deploy` would delete every application that came from someone else's file.
        for application in serve_config.read(config).applications:
            app, route = serve_config.build(application), application.route_prefix or "/"
            self.run(app, name=application.name, route_prefix=route, timeout=timeout)

    def has_started(self) -> bool:
        return True

    def finish_start(self) -> None:
        try:
            # A deployment with a `runtime_env` of its own inherits `working_dir`, and nothing else.
            with _gathered([PACKAGE, *self._ship]) as folder:
                code = {"working_dir": folder}
                context = self._driver.connect(
                    self.address, loopback=_is_loopback(self.address), runtime_env=code
                )
        except Exception as error:  # Ray has no one type for a refusal, a version or a token.
            raise ServerError(
                _(
                    "Cannot join the cluster at {address}. This machine must be one of its "
                    "nodes, with the same Ray, Python and token.\n> {reason}",
                    address=self.address,
                    reason=str(error)[:600],
                )
            ) from None
        self.dashboard_url = f"http://{context.dashboard_url}" if context.dashboard_url else ""
        self._find_serve()

    def _find_serve(self) -> None:
        ray, serve_client = self._ray(), self._internals().serve_client
        head = next(n for n in ray.nodes() if "node:__internal_head__" in n["Resources"])
        head_address = head["NodeManagerAddress"]
        on_head = head_address == ray.util.get_node_ip_address()
        if serve_client(required=False) is None:
            host = LOOPBACK if on_head else head_address
            self._serve().start(proxy_location="HeadOnly", http_options={"host": host})
        http = serve_client().http_config
        self.host, self.port = head_address if http.host == "0.0.0.0" else http.host, http.port
        if self.host in (LOOPBACK, "localhost") and not on_head:
            raise ServerError(_("Serve listens only on the head's loopback. Work on the head."))

    def _leave(self) -> None:
        try:
            if self.port:
                sweep.delete_applications(self._prefix)
        finally:
            self._driver.disconnect()


def use_shared_cluster(address: str, ship: Sequence[Path], *, quiet: bool) -> SharedCluster:
    """Connect to the cluster at `address`, and send it this package and the files in `ship`."""
    _require_reachable(address)
    prefix = f"servinglab-{uuid.uuid4().hex[:8]}"
    variables = {"RAY_ADDRESS": address, "RAY_USAGE_STATS_ENABLED": "0"}
    # Outside its single-machine mode, Ray would swap a loopback host for the outside address.
    variables |= {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"} if _is_loopback(address) else {}
    # This process only waits. If the kernel is killed, the supervisor still runs its cleanup.
    cleanup = [sys.executable, "-P", sweep.__file__, address, prefix]
    idle = Command(["sleep", "infinity"], variables, cleanup=cleanup)
    handle = partial(SharedCluster, address=address, prefix=prefix, ship=ship)
    cluster = launch(OWNER, lambda: idle, handle, ports={}, quiet=True)
    if not quiet:
        show(
            lambda: card(
                _(
                    "Using the cluster at {address}. This cell's flags are not applied to it. "
                    "Your applications are under {url}",
                    address=address,
                    url=cluster.url,
                )
            )
        )
    return cluster


def _is_loopback(address: str) -> bool:
    return address.rpartition(":")[0] in (LOOPBACK, "localhost")


@contextmanager
def _gathered(paths: Sequence[Path]) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        for path in paths:
            if path.is_dir():
                unneeded = shutil.ignore_patterns("__pycache__", *["workbook"] * (path == PACKAGE))
                shutil.copytree(path, Path(folder, path.name), ignore=unneeded)
            else:
                shutil.copy(path, folder)
        yield folder


def _require_reachable(address: str) -> None:
    """Ray itself would keep trying for many minutes."""
    if address == "auto":
        return
    host, _colon, port = address.rpartition(":")
    if "/" in address or not host or not (port.isdecimal() and int(port) < 2**16):
        raise BadInputError(
            _("RAY_ADDRESS is the head's `HOST:PORT`, or `auto`, not {value!r}.", value=address)
        )
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except OSError as error:
        raise ServerError(_("Cannot reach {host}: {reason}", host=address, reason=error)) from None
