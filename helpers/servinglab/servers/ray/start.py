"""Starting a Ray cluster, or using the one that RAY_ADDRESS names."""

import os
from collections.abc import Sequence
from pathlib import Path

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.servers.ray_cluster import RayCluster
from servinglab.servers.ray_command import StartCommand
from servinglab.servers.ray_local import OWNER, LocalCluster
from servinglab.servers.ray_shared import SharedCluster
from servinglab.servers.supervisor import stop_named


def start_ray(
    command: str | Sequence[str] = "ray start --head",
    *,
    address: str | None = None,
    ship: Sequence[str | Path] = (),
    quiet: bool = False,
) -> RayCluster:
    """Run a `ray start --head` command, connect to it, and start Serve.

    An earlier cluster of this notebook is stopped first. With `address`, which defaults to
    RAY_ADDRESS, nothing is started and that cluster is used. `ship` lists your own Python files
    and packages, beside the notebook, that its replicas must be able to import.
    """
    given = StartCommand(command, head=True)
    files = [Path(path).absolute() for path in ([ship] if isinstance(ship, str) else ship)]
    for missing in (path for path in files if not path.exists()):
        raise BadInputError(_("There is no file or folder at {path}.", path=missing))
    stop_named(OWNER)  # While a local cluster runs, RAY_ADDRESS names it.
    address = (os.environ.get("RAY_ADDRESS", "") if address is None else address).strip()
    if address:
        return SharedCluster(address, files, quiet=quiet)
    return LocalCluster(given, quiet=quiet)
