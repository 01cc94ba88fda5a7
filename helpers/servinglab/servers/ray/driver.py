"""This process as a Ray driver: connecting to one cluster, and leaving it."""

import logging
import os
import warnings
from collections.abc import Mapping
from contextlib import ExitStack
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

        # This imports Serve too, which sets up the logger that is quietened below.
        from servinglab.servers.patches import ray_internals

        self._undo.callback(ray_internals.reread_variables(loopback=loopback))
        ray_internals.forbid_implicit_clusters(not_running)
        for name in ("ray", "ray.serve"):
            logging.getLogger(name).setLevel(logging.ERROR)
        self._undo.callback(ray_internals.leave_cluster)
        ray_internals.leave_cluster()
        with warnings.catch_warnings(action="ignore", category=FutureWarning):
            return ray.init(
                address, namespace="serve", log_to_driver=False, logging_level="ERROR", **options
            )

    def disconnect(self) -> None:
        self._undo.close()


def not_running() -> ServerError:
    return ServerError(_("No Ray cluster is running. Run the cell with `start_ray` again."))


def _restore(name: str, value: str | None) -> None:
    os.environ.pop(name, None)
    if value is not None:
        os.environ[name] = value
