"""What the hardware profile adds to vLLM when it runs inside a Serve replica."""

import os
from functools import cache
from typing import Any

from servinglab.machine import cuda, cuda_kernels
from servinglab.machine.models import is_downloaded
from servinglab.machine.probes import cpu_dtype
from servinglab.machine.profiles import profile
from servinglab.servers.ray.command import IS_LOCAL
from servinglab.servers.ray.local import chosen_variables
from servinglab.servers.vllm.pace import rehearsal_pace
from servinglab.servers.vllm.settings import variables

CPU_CACHE_BYTES = 512_000_000

# Measured once: later, the replica that a new one will replace is holding the card.
_share_of_local_card = cache(cuda.free_share)


def vllm_replica(model: str, *, max_model_len: int = 2048) -> tuple[dict[str, Any], dict[str, Any]]:
    """Return vLLM's engine arguments and a replica's `ray_actor_options`, as `start_vllm` sets.

    `model` is a Hugging Face name or a folder, and `max_model_len` is its context in tokens. Call
    this after `start_ray`: on a local cluster, a downloaded model then needs no network, and the
    cluster's `env` wins over the profile's variables.
    """
    hardware = profile().name
    engine: dict[str, Any] = {"model": model, "max_model_len": max_model_len}
    if hardware == "cpu":
        engine |= {"dtype": cpu_dtype(), "kv_cache_memory_bytes": CPU_CACHE_BYTES}
        engine |= {"enforce_eager": True, "distributed_executor_backend": "uni"}
    else:
        local = IS_LOCAL in os.environ
        engine |= {"gpu_memory_utilization": _share_of_local_card() if local else cuda.USUAL_SHARE}
        if backend := cuda_kernels.attention_backend():
            engine["attention_backend"] = backend
    if pace := rehearsal_pace():
        engine |= pace.engine_arguments()
    environment = variables(hardware, offline=False, eager=hardware == "cpu", one_worker=True)
    if is_downloaded(model) and IS_LOCAL in os.environ:
        environment["HF_HUB_OFFLINE"] = "1"  # Another machine may not have the model yet.
    if hardware == "gpu":
        environment["TORCH_STORE_ON_LOOPBACK"] = "1"  # for ray_torch_store.py
    # A replica's own variables would otherwise hide those of its node.
    environment = {name: chosen_variables.get(name, value) for name, value in environment.items()}
    actor = {"num_cpus": 1, "num_gpus": int(hardware == "gpu")}
    return engine, actor | {"runtime_env": {"env_vars": environment}}
