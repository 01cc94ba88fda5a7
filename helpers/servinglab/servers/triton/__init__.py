"""Running Triton and its tools, from NVIDIA's wheel or in NVIDIA's container."""

from servinglab.servers.triton.server import TritonServer, start_triton
from servinglab.servers.triton.tools import run_in_container, run_perf_analyzer

__all__ = ["TritonServer", "run_in_container", "run_perf_analyzer", "start_triton"]
