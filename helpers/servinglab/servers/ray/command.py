"""The flags and variables that we add to a learner's `ray start`."""

import os
import secrets
import sys
import tempfile
from collections.abc import Mapping, Sequence

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.paths import PACKAGE, user_cache
from servinglab.servers import patches
from servinglab.servers.flags import Flags
from servinglab.servers.launch import Env, checked_env
from servinglab.servers.listeners import WATCH_VARIABLE
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.supervisor import split_command

IS_LOCAL = "SERVINGLAB_LOCAL_RAY"  # set while this process owns a local cluster
OBJECT_STORE_BYTES = 100_000_000  # Ray would set aside 30% of the RAM for each node.
LONGEST_TMPDIR = 12  # Ray adds about 95 bytes, and a socket's path has at most 107.

# With these a node could listen elsewhere, join another cluster, or leave files behind.
_OURS = ["--address", "--node-ip-address", "--dashboard-host", "--temp-dir", "--node-name"]
_OURS += ["--ray-client-server-port", "--ray-debugger-external", "--autoscaling-config"]
# Ray's housekeeping shares a few cores with the models. The user's own values win.
_THRIFTY = {
    "RAY_enable_worker_prestart": "0",  # one idle process for each declared CPU
    "RAY_worker_niceness": "0",  # At Ray's 15, a load generator pushes a model off its core.
    "RAY_enable_metrics_collection": "0",
    "RAY_event_stats": "0",
    "RAY_SERVE_METRICS_EXPORT_INTERVAL_MS": "5000",
    "RAY_SERVE_CONTROL_LOOP_INTERVAL_S": "0.25",
}
# These keep a node on loopback, and keep it from reporting to anyone.
PRIVATE = {
    # With usage statistics off, a head still posts once to say so. Now it has nowhere to post.
    "RAY_USAGE_STATS_REPORT_URL": "",
    "RAY_preload_python_modules": ",".join(
        f"{patches.__name__}.{module}" for module in ("ray_loopback", "ray_torch_store")
    ),
    "RAY_SERVE_DEFAULT_HTTP_HOST": LOOPBACK,
    WATCH_VARIABLE: "1",  # A new Ray could get past those modules with no error.
    "HF_HUB_DISABLE_TELEMETRY": "1",
}
# Ray reads its token once in a process, so every cluster of one kernel gets the same.
_TOKEN = secrets.token_hex(16)


class StartCommand(Flags):
    """A `ray start` command line, for a head or for a worker."""

    def __init__(self, command: str | Sequence[str], *, head: bool) -> None:
        super().__init__(split_command(command))
        if self.words[:2] != ["ray", "start"] or self.has("--head") != head:
            raise BadInputError(
                _("A head's command is `ray start --head`, and a worker's is `ray start`.")
            )
        for flag in filter(self.has, _OURS):
            raise BadInputError(
                _("Leave out `{flag}`. It is set so that Ray stays on this machine.", flag=flag)
            )

    def completed(self, name: str, defaults: Mapping[str, object]) -> list[str]:
        """The whole command. Port 0 stands for any free one."""
        flags = {
            **defaults,
            "--node-name": name,
            "--node-ip-address": LOOPBACK,
            "--object-store-memory": OBJECT_STORE_BYTES,
            "--include-log-monitor": "false",
            "--min-worker-port": 0,
            "--max-worker-port": 0,
            "--dashboard-agent-listen-port": 0,
        }
        added = [f"{flag}={value}" for flag, value in flags.items() if not self.has(flag)]
        return [*self.words, *added, *([] if self.has("--block") else ["--block"])]


def executable(words: Sequence[str]) -> list[str]:
    return [sys.executable, "-P", str(patches.FOLDER / "ray_node.py"), *words[1:]]


def client_variables() -> dict[str, str]:
    """What every process of a local cluster needs, the notebook and Ray's commands included."""
    return {
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
        "RAY_USAGE_STATS_ENABLED": "0",
        # Whoever can reach a cluster can run code in it, and loopback is open to every user.
        "RAY_AUTH_MODE": os.environ.get("RAY_AUTH_MODE", "token"),
        "RAY_AUTH_TOKEN": os.environ.get("RAY_AUTH_TOKEN", _TOKEN),
        # Ray ends a process whose cluster has been gone for a minute, even if it is a kernel.
        "RAY_gcs_rpc_server_reconnect_timeout_s": str(7 * 24 * 3600),
    }


def user_variables(env: Env) -> dict[str, str]:
    """A user's `env`, checked. Its PYTHONPATH goes before ours, which the patches need."""
    ours = ["RAY_ADDRESS", "HOME", "TMPDIR", "AUTOSCALER_METRIC_PORT", "DASHBOARD_METRIC_PORT"]
    variables = checked_env(env, [*PRIVATE, *client_variables(), *ours])
    if "PYTHONPATH" in variables:
        variables["PYTHONPATH"] += os.pathsep + node_variables()["PYTHONPATH"]
    return variables


def node_variables() -> dict[str, str]:
    """What every node of a local cluster is started with."""
    # Replicas import the notebook's own files, and ours, as the notebook does.
    importable = [os.getcwd(), os.environ.get("PYTHONPATH") or str(PACKAGE.parent)]
    short = len(os.fsencode(tempfile.gettempdir())) <= LONGEST_TMPDIR
    return {
        **{name: os.environ.get(name, value) for name, value in _THRIFTY.items()},
        **client_variables(),
        "PYTHONPATH": os.pathsep.join(importable),
        "XDG_CACHE_HOME": str(user_cache()),  # HOME is replaced, and models must still be found.
        "TMPDIR": tempfile.gettempdir() if short else "/tmp",
        **PRIVATE,
    }
