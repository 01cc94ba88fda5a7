"""Programs that run to an end, under the same supervisor as the servers."""

from collections.abc import Sequence
from pathlib import Path

from servinglab.servers.launch import Env, checked_env
from servinglab.servers.supervisor import Supervised, split_command

__all__ = ["run_command"]


def run_command(command: str | Sequence[str], *, env: Env = None, timeout: float = 900) -> str:
    """Run a program to its end, without a shell, and return its standard output.

    `command` is a string, split as a shell would, or a list of words. `env` adds variables. An
    exit code other than 0, or running for more than `timeout` seconds, raises `ServerError`.
    """
    words, variables = split_command(command), checked_env(env)
    process = Supervised(f"run {Path(words[0]).name}", words, env=variables, separate_stdout=True)
    return process.output(timeout=timeout)
