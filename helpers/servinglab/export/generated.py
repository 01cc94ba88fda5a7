"""The files of a project that depend on this machine, or are too large to keep: models."""

import shlex
from pathlib import Path

import yaml

from servinglab.machine.cuda import USUAL_SHARE
from servinglab.machine.hardware import total_memory
from servinglab.machine.profiles import profile
from servinglab.servers.ray import vllm_replica
from servinglab.servers.vllm.settings import ServeCommand, variables

WIDE_MODEL = [784, 4096, 4096, 4096, 10]  # chapter 13's
MOST_ONGOING = 256  # what vLLM runs at once on most cards


def add_to(folder: Path, chapter_name: str) -> None:
    match chapter_name:
        case "tuning_vllm":
            plain = ["vllm", "serve", profile().model, "--host", "127.0.0.1", "--port", "8000"]
            [(setting, size)] = _memory().items()
            memory = [f"--{setting.replace('_', '-')}", str(size)]
            full = ServeCommand([*plain, *memory]).completed(profile().name, 8000)
            flags = full.words[len(plain) :]
            lines = [
                f"MODEL=${{MODEL:-{profile().model}}}",
                f"HARDWARE_FLAGS=({shlex.join(flags)})",
            ]
            _write_hardware(folder, lines)
        case "vllm_behind_serve":
            _write_hardware(folder, [])
            (folder / "serve.yaml").write_text(yaml.safe_dump(_vllm_config(), sort_keys=False))
        case "dynamic_batching":
            _export_wide(folder)
        case "three_tier_app":
            from servinglab.pretrained import pretrained_repository

            pretrained_repository(folder / "models")


def _memory() -> dict[str, float]:
    """vLLM's share of this machine: not a lesson's small cache, nor what is free today."""
    if profile().name == "gpu":
        return {"gpu_memory_utilization": USUAL_SHARE}
    return {"kv_cache_memory_bytes": total_memory() // 8}


def _write_hardware(folder: Path, lines: list[str]) -> None:
    on_cpu = profile().name == "cpu"
    values = variables(profile().name, offline=False, eager=on_cpu, one_worker=on_cpu)
    words = {name: shlex.quote(value) for name, value in values.items()}
    before = [f"# Sourced by start.sh: vLLM's settings for a {profile().name.upper()}."]
    if on_cpu:  # These two must not keep this machine's values.
        words["OMP_NUM_THREADS"] = "${OMP_NUM_THREADS:-$(nproc)}"
        words["LD_PRELOAD"] = '"$scratch/tcmalloc.so"'
        link = 'ln -s "${PYTHON_ENV:-$PWD/envs/python}/lib/libtcmalloc_minimal.so.4"'
        before += [f"{link} {words['LD_PRELOAD']}  # LD_PRELOAD cannot hold a space."]
    exports = [f"export {name}={word}" for name, word in words.items()]
    (folder / "hardware.sh").write_text("\n".join([*before, *exports, *lines, ""]))


def _vllm_config() -> dict[str, object]:
    engine, actor = vllm_replica(profile().model)
    del engine["max_model_len"]  # The lessons shorten it. vLLM then uses the model's own.
    engine |= _memory()
    reserved = {name: actor[name] for name in ("num_cpus", "num_gpus")}
    deployment = {
        "name": "VllmChat",
        "max_ongoing_requests": MOST_ONGOING,
        "ray_actor_options": reserved,
    }
    application = {"name": "chat", "route_prefix": "/", "import_path": "vllm_chat:build"}
    return {
        "proxy_location": "HeadOnly",
        "http_options": {"host": "127.0.0.1", "port": 8000},
        "applications": [application | {"args": engine, "deployments": [deployment]}],
    }


def _export_wide(folder: Path) -> None:
    import numpy as np

    from servinglab.examples import mlp
    from servinglab.models.export import export_onnx

    example = {"x": np.ones((2, WIDE_MODEL[0]), "float32")}
    export_onnx(mlp(WIDE_MODEL), example, folder / "models/wide/1/model.onnx")
    (folder / "config.pbtxt").rename(folder / "models/wide/config.pbtxt")
