"""Running vLLM: as a server, paced, in its container, or inside a script."""

from servinglab.servers.vllm.container import start_vllm_container
from servinglab.servers.vllm.script import run_vllm_script
from servinglab.servers.vllm.server import VllmServer, start_paced_vllm, start_vllm

__all__ = [
    "VllmServer",
    "run_vllm_script",
    "start_paced_vllm",
    "start_vllm",
    "start_vllm_container",
]
