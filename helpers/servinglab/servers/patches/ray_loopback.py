"""Imported first by every Ray worker process of a local cluster.

Each Serve replica opens a gRPC port on every interface, and no setting changes that. The port
takes pickled calls, so it is moved to loopback.
"""

from typing import Any

from ray._common import tls_utils

_add_port = tls_utils.add_port_to_grpc_server


def _add_loopback_port(server: Any, address: str) -> Any:
    return _add_port(server, address.replace("[::]:", "127.0.0.1:"))


vars(tls_utils)["add_port_to_grpc_server"] = _add_loopback_port
