"""The project that `servinglab export` makes of this chapter: vLLM behind Ray Serve."""

from pathlib import Path

import yaml

from servinglab.export.project import Project
from servinglab.export.vllm_hardware import memory_setting, write_hardware_script
from servinglab.machine.profiles import profile
from servinglab.servers.ray import vllm_replica

MOST_ONGOING = 256  # what vLLM runs at once on most cards


def write_settings(folder: Path) -> None:
    """Write `hardware.sh`, and a `serve.yaml` whose engine arguments suit this machine."""
    write_hardware_script(folder)
    engine, actor = vllm_replica(profile().model)
    del engine["max_model_len"]  # The lessons shorten it. vLLM then uses the model's own.
    engine |= memory_setting()
    deployment = {
        "name": "VllmChat",
        "max_ongoing_requests": MOST_ONGOING,
        "ray_actor_options": {name: actor[name] for name in ("num_cpus", "num_gpus")},
    }
    application = {"name": "chat", "route_prefix": "/", "import_path": "vllm_chat:build"}
    config = {
        "proxy_location": "HeadOnly",
        "http_options": {"host": "127.0.0.1", "port": 8000},
        "applications": [application | {"args": engine, "deployments": [deployment]}],
    }
    (folder / "serve.yaml").write_text(yaml.safe_dump(config, sort_keys=False))


PROJECT = Project(
    templates=["ray", "vllm"],
    sources=["apps/vllm_chat.py"],
    packages=["vllm", "ray[serve]"],
    needs_torch=True,
    generate=write_settings,
)
