"""Running programs inside the environment."""

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from servinglab.machine import cuda, cuda_kernels, nvidia
from servinglab.paths import PACKAGE, home


def variables(prefix: Path, profile_name: str) -> dict[str, str]:
    """The user's variables (proxies and certificates too), with the environment put first."""
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHOME"}
    direct = [os.environ.get("no_proxy") or os.environ.get("NO_PROXY"), "127.0.0.1,localhost"]
    no_proxy = "*" if direct[0] == "*" else ",".join(filter(None, direct))
    if profile_name == "gpu":  # For a learner's own `LLM` or `vllm serve` too.
        inherited = cuda_kernels.variables() | inherited
    folders = [str(prefix / "bin"), *filter(_is_allowed, os.get_exec_path())]
    folders += filter(os.path.isdir, [nvidia.WSL_FOLDER])
    return inherited | {
        **cuda.device_order(),
        "PATH": os.pathsep.join(folders),
        "PYTHONPATH": str(_import_folder()),
        "PYTHONNOUSERSITE": "1",
        "SERVINGLAB_HOME": str(home()),
        "SERVINGLAB_PROFILE": profile_name,
        "JUPYTER_PREFER_ENV_PATH": "1",
        "HF_HUB_DISABLE_TELEMETRY": "1",
        "ORT_DISABLE_TELEMETRY": "1",
        "NO_PROXY": no_proxy,
        "no_proxy": no_proxy,
    }


def enter(prefix: Path, profile_name: str, arguments: Sequence[str]) -> None:
    """Run this command again inside the environment. Returns only if it is inside already."""
    inside = Path(sys.prefix).resolve() == prefix.resolve()
    if inside and os.environ.get("SERVINGLAB_PREFIX") == str(prefix):
        return
    python = str(prefix / "bin/python")
    environment = variables(prefix, profile_name) | {"SERVINGLAB_PREFIX": str(prefix)}
    sys.stdout.flush()
    os.execve(python, [python, "-P", "-m", "servinglab", *arguments], environment)


def _is_allowed(folder: str) -> bool:
    """WSL2 lists some of Windows' closed folders, and PyTorch's search for nvcc dies on them."""
    try:
        os.stat(os.path.join(folder, "."))
    except OSError as error:
        return not isinstance(error, PermissionError)
    return True


def _import_folder() -> Path:
    """A folder that holds this package and no other, so nothing shadows the pinned ones."""
    if PACKAGE.parent.name == "helpers":
        return PACKAGE.parent
    folder = home() / "links" / str(PACKAGE.parent).replace(os.sep, "_").replace(os.pathsep, "_")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / PACKAGE.name).is_symlink():
        (folder / PACKAGE.name).symlink_to(PACKAGE)
    return folder
