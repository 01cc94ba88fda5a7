"""Whether Triton runs in NVIDIA's container or from its wheel, and what a container is given."""

import os
import shutil
import subprocess
from functools import cache

from servinglab.display import show
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.machine import cuda
from servinglab.machine.gpu import Need, skip_card
from servinglab.machine.profiles import profile

# The release whose server is 2.51.0, as the wheel's is.
IMAGE = "nvcr.io/nvidia/tritonserver:24.10-py3"
# That one has no kernels for Blackwell. This one has, and needs no more than CUDA 12.9.
BLACKWELL_IMAGE = "nvcr.io/nvidia/tritonserver:25.06-py3"


def triton_image() -> str:
    image = os.environ.get("SERVINGLAB_TRITON_IMAGE")
    if not image:
        return BLACKWELL_IMAGE if cuda.generation() >= cuda.BLACKWELL else IMAGE
    if image.startswith("-"):
        raise BadInputError(_("SERVINGLAB_TRITON_IMAGE must be the name of an image."))
    return image


def triton_in_container() -> bool:
    """Follow `SERVINGLAB_TRITON`. If it is unset, use a container if Docker can give it a GPU."""
    chosen = os.environ.get("SERVINGLAB_TRITON", "")
    if chosen not in ("", "wheel", "container"):
        raise BadInputError(
            _("SERVINGLAB_TRITON must be wheel or container, not {name!r}.", name=chosen)
        )
    return chosen == "container" if chosen else profile().name == "gpu" and _docker_has_gpus()


def needs_container() -> bool:
    """Return whether Triton runs in a container on a GPU. If not, show that the step is skipped."""
    if profile().name == "gpu" and triton_in_container():
        return True
    lacking: Need = "docker" if profile().name == "gpu" else "gpu"
    show(lambda: skip_card(_("Skipped: this step needs an NVIDIA GPU and Docker."), lacking))
    return False


def one_card_options() -> list[str]:
    """Options of `docker run` that leave CUDA only the first visible card.

    Under WSL2 Docker can pass only all cards, so the choice is made inside the container.
    """
    gpus, named = cuda.cards(), os.environ.get("CUDA_VISIBLE_DEVICES", "0").partition(",")[0]
    # A MIG slice keeps its own name, or the container would get its whole card.
    card = gpus[0].uuid if gpus and not named.startswith("MIG-") else named
    return ["--gpus", "all", "--env", f"CUDA_VISIBLE_DEVICES={card}"]


def own_user_options() -> list[str]:
    """Options of `docker run` under which the files that it writes belong to this user."""
    # A rootless engine maps root to this user, and any other id to one that cannot write here.
    if "rootless" in _docker_info("SecurityOptions"):
        return []
    return ["--user", f"{os.getuid()}:{os.getgid()}"]


@cache
def _docker_has_gpus() -> bool:
    runtimes = _docker_info("Runtimes")
    has_toolkit = "nvidia" in runtimes or bool(shutil.which("nvidia-container-runtime-hook"))
    return bool(runtimes) and has_toolkit


def _docker_info(field: str) -> str:
    """That field as JSON, or nothing if no engine answers."""
    command = ["docker", "info", "--format", "{{json ." + field + "}}"]
    try:
        done = subprocess.run(command, capture_output=True, text=True, timeout=20, check=True)
    except (OSError, subprocess.SubprocessError):
        return ""
    # Some clients succeed without an engine, and print an empty field.
    return done.stdout.strip().removeprefix("null")
