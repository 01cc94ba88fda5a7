"""What a notebook's own process needs from Ray's private modules. Importing this imports Ray."""

import os
from collections.abc import Callable
from functools import wraps
from typing import Any

import ray
from ray._private import ray_constants
from ray._private.state import available_resources_per_node
from ray._private.utils import get_system_memory, get_used_memory
from ray._raylet import AuthenticationTokenLoader, Config
from ray.serve.context import _get_global_client, _set_global_client

# Ray's public functions give only a cluster's total, and not what its memory monitor measures.
__all__ = ["available_resources_per_node", "get_system_memory", "get_used_memory"]


def reread_variables(*, loopback: bool) -> Callable[[], None]:
    """Ray reads its variables once, maybe before ours were set. Returns what restores its mode."""
    Config.initialize("")
    AuthenticationTokenLoader.instance().reset_cache()
    earlier = ray_constants.ENABLE_RAY_CLUSTER
    ray_constants.ENABLE_RAY_CLUSTER = not loopback
    return lambda: setattr(ray_constants, "ENABLE_RAY_CLUSTER", earlier)


def forbid_implicit_clusters(refusal: Callable[[], Exception]) -> None:
    """With no cluster, `serve.run` starts one that listens on every interface and has no owner."""
    if getattr(ray.init, "needs_address", False):
        return
    unguarded = ray.init

    @wraps(unguarded)
    def init(address: str | None = None, **options: Any) -> Any:
        if not (address or os.environ.get("RAY_ADDRESS")):
            raise refusal()
        return unguarded(address, **options)

    vars(init)["needs_address"] = True
    ray.init = init


def leave_cluster() -> None:
    """Serve keeps its client while the job's id is the same, as it is on every new cluster."""
    _set_global_client(None)
    ray.shutdown()


def serve_client(*, required: bool = True) -> Any:
    """Only this client gives replicas and HTTP options without the dashboard, which we leave off.

    If Serve is not running and not `required`, the result is None.
    """
    return _get_global_client(raise_if_no_controller_running=required)


def ingress_of(application: Any) -> Any:
    """The deployment that `.bind()` was called on. An application has no public way back to it."""
    return application._bound_deployment
