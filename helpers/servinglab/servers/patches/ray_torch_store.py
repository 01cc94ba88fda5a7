"""Imported first by every Ray worker process of a local cluster, beside `ray_loopback`.

Under `ray.serve.llm` on a GPU, vLLM's workers find each other through a PyTorch store. PyTorch
opens it on every interface whatever host it is given, so it gets a loopback socket instead.
"""

import os
import socket
from typing import Any


def _keep_the_store_on_loopback() -> None:
    import torch.distributed

    class LoopbackStore(torch.distributed.TCPStore):  # type: ignore[misc]
        def __init__(self, *arguments: Any, **options: Any) -> None:
            if options.get("is_master") and options.get("port") == 0:
                listener = socket.create_server(("127.0.0.1", 0))
                options["port"] = listener.getsockname()[1]
                options["master_listen_fd"] = listener.detach()
            super().__init__(*arguments, **options)

    vars(torch.distributed)["TCPStore"] = LoopbackStore


# `vllm_replica` sets this, so that no other worker pays for importing PyTorch.
if os.environ.get("TORCH_STORE_ON_LOOPBACK"):
    _keep_the_store_on_loopback()
