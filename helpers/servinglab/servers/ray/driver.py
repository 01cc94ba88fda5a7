"""This process as a Ray driver: connecting to one cluster, and leaving it."""

import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
from functools import wraps
from typing import Any

from servinglab.errors import ServerError
from servinglab.i18n import _


class Driver:
    """Holds `variables` in the environment until `disconnect`, for Ray's commands to find."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        self._undo = ExitStack()
        for name, value in variables.items():
            self._undo.callback(_restore, name, os.environ.get(name))
            os.environ[name] = value

    def connect(self, address: str, *, loopback: bool, **options: Any) -> Any:
        import ray
        from ray._private import ray_constants
        from ray._raylet import AuthenticationTokenLoader, Config

        # Ray read its variables when it was imported, which may have been earlier.
        Config.initialize("")
        AuthenticationTokenLoader.instance().reset_cache()
        mode = "ENABLE_RAY_CLUSTER"
        self._undo.callback(setattr, ray_constants, mode, getattr(ray_constants, mode))
        setattr(ray_constants, mode, not loopback)
        _forbid_implicit_clusters()
        from ray import serve  # noqa: F401  Its import sets up the logger that is quietened below.

        for name in ("ray", "ray.serve"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self._undo.callback(_leave)
        _leave()
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return ray.init(
                address, namespace="serve", log_to_driver=False, logging_level="ERROR", **options
            )

    def disconnect(self) -> None:
        self._undo.close()


def not_running() -> ServerError:
    return ServerError(_("No Ray cluster is running. Run the cell with `start_ray` again."))


def _leave() -> None:
    import ray
    from ray.serve.context import _set_global_client

    _set_global_client(None)
    ray.shutdown()


def _forbid_implicit_clusters() -> None:
    """With no cluster, `serve.run` starts one that listens on every interface and has no owner."""
    import ray

    if getattr(ray.init, "needs_address", False):
        return
    unguarded = ray.init

    @wraps(unguarded)
    def init(address: str | None = None, **options: Any) -> Any:
        if not (address or os.environ.get("RAY_ADDRESS")):
            raise not_running()
        return unguarded(address, **options)

    vars(init)["needs_address"] = True
    vars(ray)["init"] = init


def _restore(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
