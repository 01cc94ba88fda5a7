"""Programs that run to an end, under the same supervisor as the servers."""

import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from servinglab.machine.cuda_kernels import attention_backend
from servinglab.machine.models import is_downloaded
from servinglab.machine.profiles import profile
from servinglab.servers.supervisor import Supervised, split_command
from servinglab.servers.vllm_settings import variables


def run_command(
    command: str | Sequence[str], *, env: Mapping[str, str] | None = None, timeout: float = 900
) -> str:
    """Run a program without a shell, and return its standard output."""
    words = split_command(command)
    process = Supervised(f"run {Path(words[0]).name}", words, env=env, separate_stdout=True)
    return process.output(timeout=timeout)


def run_vllm_script(script: str, model: str, *, timeout: float = 900) -> str:
    """Run `python SCRIPT MODEL` with a server's variables, and return what it printed."""
    env = variables(profile().name, offline=is_downloaded(model), eager=True, one_worker=True)
    env["VLLM_LOGGING_STREAM"] = "ext://sys.stderr"
    if profile().name == "gpu" and (backend := attention_backend()):
        env["ATTENTION_BACKEND"] = backend  # For the script to pass on: vLLM reads no variable.
    return run_command([sys.executable, script, model], env=env, timeout=timeout)
