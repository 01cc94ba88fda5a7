"""What a notebook holds while it uses a Ray cluster: its nodes, and its own Serve applications."""

import json
import re
import time
import urllib.request
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

import pandas as pd

from servinglab.diagnose import startup
from servinglab.display import Progress
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.sampling import Recording
from servinglab.servers.ray_driver import not_running
from servinglab.servers.supervisor import Supervised

_DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class RayCluster(ABC):
    """A cluster, as `start_ray` returns it. `with` stops it at the end of the block.

    On a cluster that others use too, names and routes get a prefix, which `url` includes.
    """

    def __init__(self, owner: Supervised, prefix: str = "") -> None:
        self.address = ""
        self.dashboard_url = ""
        self.host = ""
        self.port = 0
        self._owner = owner
        self._prefix = prefix

    def __repr__(self) -> str:
        return f"<RayCluster at {self.address}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def stop(self) -> None:
        """End a local cluster. From an existing one, remove only this notebook's applications."""
        self._owner.stop()

    @property
    def url(self) -> str:
        """Where Serve answers. Add an application's route prefix to it."""
        return self._root + self._route("/").rstrip("/")

    @property
    def this_node(self) -> dict[str, Any]:
        """`ray_actor_options` for a replica that must reach a server on the notebook's loopback."""
        node = self._ray().get_runtime_context().get_node_id()
        return {"num_cpus": 0, "label_selector": {"ray.io/node-id": node}}

    def run(
        self,
        app: Any,
        *,
        name: str = "default",
        route_prefix: str = "/",
        wait: bool = True,
        timeout: float = 900,
    ) -> Any:
        """`serve.run`, with progress and a time limit. Returns the application's handle."""
        serve = self._serve()
        if not isinstance(app, serve.Application):
            raise BadInputError(_("Give an application, which is what `.bind()` returns."))
        target = serve.RunTarget(app, self._name(name), self._route(route_prefix))
        (handle,) = serve.run_many([target], wait_for_applications_running=False)
        if wait:
            self.wait_until_running(name, timeout=timeout)
        return handle

    @abstractmethod
    def deploy(self, config: str | Path, *, timeout: float = 900) -> None:
        """`serve deploy` for a YAML file, and then wait until its applications run."""

    def add_node(self, command: str | Sequence[str] = "ray start", *, quiet: bool = False) -> Any:
        """Join a worker to a local cluster, with a real `ray start`."""
        raise BadInputError(
            _('Nodes are added only to a local cluster. Pass `address=""` to `start_ray`.')
        )

    def delete(self, name: str = "default") -> None:
        """Remove an application, once its replicas have finished their requests."""
        self._serve().delete(self._name(name))

    def nodes(self) -> pd.DataFrame:
        """Every node that has joined, with its CPUs and GPUs, and the CPUs that are unreserved."""
        ray = self._ray()
        free = ray._private.state.available_resources_per_node()
        rows = [
            {
                "node": node["NodeName"],
                "alive": node["Alive"],
                "cpus": node["Resources"].get("CPU", 0.0),
                "free_cpus": free.get(node["NodeID"], {}).get("CPU", 0.0),
                "gpus": node["Resources"].get("GPU", 0.0),
            }
            for node in ray.nodes()
        ]
        return pd.DataFrame(rows).set_index("node").sort_index()

    def replicas(self, name: str = "default") -> pd.DataFrame:
        """An application's replicas, with the state and the node of each."""
        names = {node["NodeID"]: node["NodeName"] for node in self._ray().nodes()}
        rows = [
            (deployment, each["replica_id"], each["state"], names.get(each.get("node_id"), ""))
            for deployment, details in self._details(name)["deployments"].items()
            for each in details["replicas"]
        ]
        table = pd.DataFrame(rows, columns=["deployment", "replica", "state", "node"])
        table["state"] = [getattr(state, "value", state) for state in table["state"]]
        return table.sort_values(["deployment", "state", "node"], ignore_index=True)

    def settings(self, name: str = "default") -> dict[str, dict[str, Any]]:
        """The settings that took effect, for each deployment of an application."""
        deployments = self._details(name)["deployments"]
        return {key: details["deployment_config"] for key, details in deployments.items()}

    def counts(self, name: str = "default") -> dict[str, float]:
        """An application's `replicas_wanted` and `replicas_running`, and the `nodes_alive`."""
        deployments = self._details(name)["deployments"].values()
        alive = {node["NodeID"] for node in self._ray().nodes() if node["Alive"]}
        replicas = [replica for each in deployments for replica in each["replicas"]]
        states = [replica["state"] for replica in replicas if replica.get("node_id") in alive]
        return {
            "replicas_wanted": sum(each["target_num_replicas"] for each in deployments),
            "replicas_running": states.count("RUNNING"),
            "nodes_alive": len(alive),
        }

    def watch(self, name: str = "default", interval: float = 0.3) -> Recording:
        """Record `counts()` during a `with` block."""
        return Recording(lambda: self.counts(name), interval)

    def wait_for(self, name: str = "default", *, timeout: float = 300, **counts: int) -> None:
        """Wait until `counts()` has these values, such as `replicas_running=3`."""
        if not counts or not counts.keys() <= self.counts(name).keys():
            known = ", ".join(self.counts(name))
            raise BadInputError(_("Choose from these metrics: {names}", names=known))
        self._wait(name, lambda: counts.items() <= self.counts(name).items(), timeout)

    def wait_until_running(self, name: str = "default", *, timeout: float = 900) -> None:
        """Wait until every replica runs. If one cannot start, the error says why."""

        def running() -> bool:
            details = self._details(name)
            if details["status"] == "DEPLOY_FAILED":
                raise self._error(_("{name} did not start.", name=name), name)
            return details["status"] == "RUNNING" and self._routed(details["route_prefix"], name)

        self._wait(name, running, timeout)

    def _wait(self, name: str, ready: Callable[[], bool], timeout: float) -> None:
        began = time.monotonic()
        with Progress() as progress:
            while not ready():
                waited = time.monotonic() - began
                if waited > timeout:
                    late = _("Gave up on {name} after {seconds:g} s.", name=name, seconds=timeout)
                    raise self._error(late, name)
                states = self.replicas(name)["state"].value_counts()
                summary = ", ".join(f"{count} {state}" for state, count in states.items())
                progress.update(f"{name}, {waited:.0f} s  {summary}")
                time.sleep(0.2)

    def _error(self, headline: str, name: str) -> ServerError:
        messages = self._messages(name)
        cause = startup.explain(messages)
        return ServerError(f"{headline}\n{cause}", cause=cause, log=messages)

    def _messages(self, name: str) -> str:
        details = self._details(name)
        return "\n".join(each["message"] for each in (details, *details["deployments"].values()))

    def _routed(self, route: str | None, name: str) -> bool:
        with suppress(OSError), _DIRECT.open(f"{self._root}/-/routes", timeout=5) as reply:
            return route is None or json.load(reply).get(route) == self._name(name)
        return False

    def _details(self, name: str) -> Any:
        from ray.serve.context import _get_global_client

        self._ray()
        applications = _get_global_client().get_serve_details()["applications"]
        if self._name(name) not in applications:
            raise BadInputError(_("No application is named {name!r}.", name=name))
        return applications[self._name(name)]

    def _name(self, name: str) -> str:
        if not re.fullmatch(r"[\w.-]{1,64}", name, re.ASCII):
            raise BadInputError(_("A name has 1 to 64 letters, digits, dots or hyphens."))
        return f"{self._prefix}-{name}" if self._prefix else name

    def _route(self, route: str) -> str:
        if not route.startswith("/"):
            raise BadInputError(_("A route prefix begins with `/`."))
        return f"/{self._prefix}{route}".rstrip("/") if self._prefix else route

    @property
    def _root(self) -> str:
        return f"http://{self.host}:{self.port}"

    def _ray(self) -> Any:
        if not self._owner.running:
            raise not_running()
        import ray

        return ray

    def _serve(self) -> Any:
        self._ray()
        from ray import serve

        return serve
