"""Helpers that the notebooks use to start servers, load them and read their metrics."""

import sys
from importlib import import_module
from typing import TYPE_CHECKING, Any

from servinglab.lookup import ChapterFinder

if TYPE_CHECKING:
    from servinglab.book.progress import show_progress
    from servinglab.diagnose.report import diagnose_log
    from servinglab.display import show_source
    from servinglab.errors import BadInputError, ServerError, ServinglabError
    from servinglab.load.generator import run_load, run_load_async
    from servinglab.load.json_target import JsonEndpoint
    from servinglab.load.openai_target import Endpoint
    from servinglab.load.statistics import summarize
    from servinglab.load.triton_target import TritonEndpoint
    from servinglab.load.workload import Request, chat_requests, synthetic_requests
    from servinglab.machine.docker import needs_container
    from servinglab.machine.gpu import needs_gpu, watch_gpu
    from servinglab.machine.probes import memory_bandwidth
    from servinglab.machine.profiles import profile
    from servinglab.machine.report import show_machine
    from servinglab.memory.large_models import large_model, needs_two_gpus
    from servinglab.memory.plan import plan_memory
    from servinglab.models.config import check_config
    from servinglab.models.export import export_onnx, export_torchscript
    from servinglab.models.repository import lesson_repository, write_config
    from servinglab.paths import deploy_folder
    from servinglab.pretrained import pretrained_repository
    from servinglab.servers.app import start_app
    from servinglab.servers.commands import run_command, run_vllm_script
    from servinglab.servers.faults import FaultProxy, start_fault_proxy
    from servinglab.servers.ollama import start_ollama
    from servinglab.servers.prometheus import Prometheus, start_prometheus
    from servinglab.servers.quantize import run_quantize_script
    from servinglab.servers.ray_cluster import RayCluster
    from servinglab.servers.ray_start import start_ray
    from servinglab.servers.ray_vllm import vllm_replica
    from servinglab.servers.redis import start_redis
    from servinglab.servers.serve_config import ignored_keys
    from servinglab.servers.triton import TritonServer, start_triton
    from servinglab.servers.triton_tools import run_in_container, run_perf_analyzer
    from servinglab.servers.vllm import VllmServer, start_paced_vllm, start_vllm
    from servinglab.servers.vllm_container import start_vllm_container
    from servinglab.servers.web import start_streamlit, start_uvicorn

__all__ = [
    "BadInputError",
    "Endpoint",
    "FaultProxy",
    "JsonEndpoint",
    "Prometheus",
    "RayCluster",
    "Request",
    "ServerError",
    "ServinglabError",
    "TritonEndpoint",
    "TritonServer",
    "VllmServer",
    "chat_requests",
    "check_config",
    "deploy_folder",
    "diagnose_log",
    "export_onnx",
    "export_torchscript",
    "ignored_keys",
    "large_model",
    "lesson_repository",
    "memory_bandwidth",
    "needs_container",
    "needs_gpu",
    "needs_two_gpus",
    "plan_memory",
    "pretrained_repository",
    "profile",
    "run_command",
    "run_in_container",
    "run_load",
    "run_load_async",
    "run_perf_analyzer",
    "run_quantize_script",
    "run_vllm_script",
    "show_machine",
    "show_progress",
    "show_source",
    "start_app",
    "start_fault_proxy",
    "start_ollama",
    "start_paced_vllm",
    "start_prometheus",
    "start_ray",
    "start_redis",
    "start_streamlit",
    "start_triton",
    "start_uvicorn",
    "start_vllm",
    "start_vllm_container",
    "summarize",
    "synthetic_requests",
    "vllm_replica",
    "watch_gpu",
    "write_config",
]

# Loaded on first use: the launcher imports this package before pandas is installed.
_EXPORTS = {
    "book.progress": ["show_progress"],
    "diagnose.report": ["diagnose_log"],
    "display": ["show_source"],
    "errors": ["BadInputError", "ServerError", "ServinglabError"],
    "load.generator": ["run_load", "run_load_async"],
    "load.json_target": ["JsonEndpoint"],
    "load.openai_target": ["Endpoint"],
    "load.statistics": ["summarize"],
    "load.triton_target": ["TritonEndpoint"],
    "load.workload": ["Request", "chat_requests", "synthetic_requests"],
    "machine.docker": ["needs_container"],
    "machine.gpu": ["needs_gpu", "watch_gpu"],
    "machine.probes": ["memory_bandwidth"],
    "machine.profiles": ["profile"],
    "machine.report": ["show_machine"],
    "memory.large_models": ["large_model", "needs_two_gpus"],
    "memory.plan": ["plan_memory"],
    "models.config": ["check_config"],
    "models.export": ["export_onnx", "export_torchscript"],
    "models.repository": ["lesson_repository", "write_config"],
    "paths": ["deploy_folder"],
    "pretrained": ["pretrained_repository"],
    "servers.app": ["start_app"],
    "servers.commands": ["run_command", "run_vllm_script"],
    "servers.faults": ["FaultProxy", "start_fault_proxy"],
    "servers.ollama": ["start_ollama"],
    "servers.prometheus": ["Prometheus", "start_prometheus"],
    "servers.quantize": ["run_quantize_script"],
    "servers.ray_cluster": ["RayCluster"],
    "servers.ray_start": ["start_ray"],
    "servers.ray_vllm": ["vllm_replica"],
    "servers.redis": ["start_redis"],
    "servers.serve_config": ["ignored_keys"],
    "servers.triton": ["TritonServer", "start_triton"],
    "servers.triton_tools": ["run_in_container", "run_perf_analyzer"],
    "servers.vllm": ["VllmServer", "start_paced_vllm", "start_vllm"],
    "servers.vllm_container": ["start_vllm_container"],
    "servers.web": ["start_streamlit", "start_uvicorn"],
}

sys.meta_path.append(ChapterFinder())


def __getattr__(name: str) -> Any:
    for module, names in _EXPORTS.items():
        if name in names:
            return getattr(import_module(f"servinglab.{module}"), name)
    raise AttributeError(f"module 'servinglab' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
