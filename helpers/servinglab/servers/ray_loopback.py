"""Imported first by every Ray worker process of a local cluster.

Each Serve replica opens a gRPC port on every interface, and no setting changes that. The port
takes pickled calls, so it is moved to loopback. So is the store by which vLLM's workers find each
other under `ray.serve.llm` on a GPU, which PyTorch opens on every interface whatever host it gets.
"""

import os
import socket
from typing import Any

from ray._common import tls_utils

_add_port = tls_utils.add_port_to_grpc_server


def _add_loopback_port(server: Any, address: str) -> Any:
    return _add_port(server, address.replace("[::]:", "127.0.0.1:"))


vars(tls_utils)["add_port_to_grpc_server"] = _add_loopback_port


def _keep_torchs_store_on_loopback() -> None:
    import torch.distributed

    class LoopbackStore(torch.distributed.TCPStore):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            if options.get("is_master") and options.get("port") == 0:
                listener = socket.create_server(("127.0.0.1", 0))
                options |= {
                    "port": listener.getsockname()[1],
                    "master_listen_fd": listener.detach(),
                }
            super().__init__(*arguments, **options)

    vars(torch.distributed)["TCPStore"] = LoopbackStore


# `vllm_replica` sets this, so that no other worker pays for importing PyTorch.
if os.environ.get("TORCH_STORE_ON_LOOPBACK"):
    _keep_torchs_store_on_loopback()
