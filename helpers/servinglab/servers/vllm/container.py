"""`vllm serve` in vLLM's own container image, on a GPU."""

import os
import uuid
from collections.abc import Iterable, Sequence

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.machine.docker import own_user_options
from servinglab.paths import model_cache
from servinglab.servers.containers import env_options, mount_options, pull_image, removal
from servinglab.servers.launch import Command, Env
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.supervisor import split_command
from servinglab.servers.vllm.server import NAME, VllmServer, launch_vllm
from servinglab.servers.vllm.settings import ServeCommand

IMAGE = "vllm/vllm-openai:v0.29.0"
# Given by name, so that no value appears in the command.
_PASSED_ON = (
    *("CUDA_VISIBLE_DEVICES", "CUDA_DEVICE_ORDER"),
    *("HF_TOKEN", "HF_ENDPOINT", "HF_HUB_OFFLINE", "VLLM_API_KEY"),
)
_VARIABLES = (
    "HF_HUB_CACHE=/models",
    "HF_HUB_DISABLE_TELEMETRY=1",
    "VLLM_NO_USAGE_STATS=1",
    "VLLM_WSL2_ENABLE_PIN_MEMORY=1",  # Without it vLLM stops under WSL2. Elsewhere it is not read.
    # The image does not know our user id. Its compilers need a home, and PyTorch a user's name.
    "HOME=/tmp",
    "USER=vllm",
)


def start_vllm_container(
    command: str | Sequence[str], *, env: Env = None, timeout: float = 3600
) -> VllmServer:
    """Run a `vllm serve` command in vLLM's image, and show the `docker run` that does it.

    The variables in `env` are passed into the container. Its port is published on loopback only,
    and it is removed when its owner ends. Returns a `VllmServer`, or raises `ServerError` if that
    does not answer within `timeout` seconds. Pulling the image is not counted in those.
    """
    given = ServeCommand(split_command(command))
    if given.has("--config"):
        raise BadInputError(_("The container cannot read your files. Give flags, not `--config`."))
    variables = given.user_variables(env)
    given.wanted_port()  # A bad one is refused before the download.
    pull_image(IMAGE)
    container = f"servinglab-vllm-{uuid.uuid4().hex[:12]}"
    model_cache().mkdir(parents=True, exist_ok=True)

    def run(port: int) -> Command:
        words = docker_command(given, port, container, variables)
        return Command(words, cleanup=removal(container))

    return launch_vllm(NAME, given, run, variables, quiet=False, timeout=timeout)


def docker_command(given: ServeCommand, port: int, container: str, env: Iterable[str]) -> list[str]:
    """The `docker run` for a command. The variables that `env` names are passed in."""
    passed_on = dict.fromkeys([*(name for name in _PASSED_ON if name in os.environ), *env])
    return [
        *("docker", "run", "--rm", "--name", container, "--gpus", "all", "--shm-size", "4g"),
        *own_user_options(),  # As root, it would leave files in the cache that we cannot change.
        *("--publish", f"{LOOPBACK}:{port}:8000"),
        *mount_options(model_cache(), "/models", writable=True),
        *env_options([*_VARIABLES, *passed_on]),
        *("--entrypoint", "vllm", IMAGE, *given.without_secrets()[0].words[1:]),
        # Inside, it must listen on the container's own interface. The last of a flag wins.
        *("--host", "0.0.0.0", "--port", "8000"),
    ]
