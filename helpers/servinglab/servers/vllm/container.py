"""`vllm serve` in vLLM's own container image, on a GPU."""

import os
import time
import uuid
from collections.abc import Sequence

from servinglab.display import card, show
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.machine.docker import own_user_options
from servinglab.paths import model_cache
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, split_command, stop_named
from servinglab.servers.triton_command import _csv_row
from servinglab.servers.triton_tools import pull_image
from servinglab.servers.vllm import VllmServer, _key
from servinglab.servers.vllm_settings import ServeCommand

IMAGE = "vllm/vllm-openai:v0.29.0"
NAME = "vLLM"  # As `start_vllm`'s, so that neither finds the other still holding the card.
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


def pull_vllm_image() -> None:
    """Download vLLM's image, unless Docker has it."""
    pull_image(IMAGE)


def start_vllm_container(command: str | Sequence[str], *, timeout: float = 3600) -> VllmServer:
    """Run a `vllm serve` command in vLLM's image, and show the `docker run` that does it.

    The port is published on loopback only, and the container is removed when its owner ends.
    """
    given = ServeCommand(split_command(command))
    if given.has("--config"):
        raise BadInputError(_("The container cannot read your files. Give flags, not `--config`."))
    wanted_port, api_key = given.wanted_port(), _key(given.value("--api-key"))
    pull_vllm_image()
    stop_named(NAME)
    port = Port(wanted_port, server=NAME)
    container = f"servinglab-vllm-{uuid.uuid4().hex[:12]}"
    model_cache().mkdir(parents=True, exist_ok=True)
    began = time.monotonic()
    process = Supervised(
        NAME,
        docker_command(given, port.number, container),
        env=given.without_secrets()[1],
        ports=[port],
        # The container is Docker's child and not ours, so ending our processes may not end it.
        cleanup=["docker", "rm", "--force", container],
    )
    server = VllmServer(f"http://{LOOPBACK}:{port.number}", api_key, process)
    process.wait_until(lambda: server._answers("/health"), timeout=timeout)
    server.startup_seconds = seconds = time.monotonic() - began
    try:
        server._learn_model()
    except BaseException:
        server.stop()
        raise
    show(
        lambda: card(
            _("Ready after {seconds:.0f} s at {url}", seconds=seconds, url=server.url),
            tone="good",
            code=process.command,
        )
    )
    return server


def docker_command(given: ServeCommand, port: int, container: str) -> list[str]:
    models = ["type=bind", f"source={model_cache().absolute()}", "target=/models"]
    public, keys = given.without_secrets()
    variables = [*_VARIABLES, *(name for name in _PASSED_ON if name in os.environ or name in keys)]
    return [
        *("docker", "run", "--rm", "--name", container, "--gpus", "all", "--shm-size", "4g"),
        *own_user_options(),  # As root, it would leave files in the cache that we cannot change.
        *("--publish", f"{LOOPBACK}:{port}:8000", "--mount", _csv_row(models)),
        *(word for variable in variables for word in ("--env", variable)),
        *("--entrypoint", "vllm", IMAGE, *public.words[1:]),
        # Inside, it must listen on the container's own interface. The last of a flag wins.
        *("--host", "0.0.0.0", "--port", "8000"),
    ]
