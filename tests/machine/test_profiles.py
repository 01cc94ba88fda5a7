"""Choosing settings for the hardware. The GPU cases test our choices, not a GPU."""

import math
import re
from dataclasses import replace

import pytest

from cards import CARDS, Card, write_nvidia_smi
from servinglab import BadInputError, cli, needs_gpu, profile, watch_gpu
from servinglab.environment import preflight
from servinglab.environment.spec import main_conda_specs
from servinglab.machine import cuda, nvidia, probes
from servinglab.machine.docker import one_card_options
from servinglab.servers.vllm.settings import ServeCommand
from support import free_port, servinglab

CARD = "0, GPU-ab12, NVIDIA L4, 580.82.07, 23034, 412, 17, 8.9"
L4, V100 = CARDS["L4"], Card("Tesla V100-SXM2-16GB", "7.0", 16384)


@pytest.mark.parametrize("name", CARDS)
def test_a_card_that_can_work_gets_the_gpu_profile(nvidia_smi, name):
    nvidia_smi(CARDS[name])
    assert (profile().name, cuda.obstacle()) == ("gpu", "")


@pytest.mark.parametrize(
    ("cards", "said"),
    [
        ([V100], r"V100.* 7\.0, .*7\.5.* Use a T4"),
        ([replace(V100, driver="535.104.05")], "Use a T4"),
        ([Card("NVIDIA GeForce GTX 1080 Ti", "6.1", 11264)], r"6\.1"),
        ([Card("NVIDIA GeForce MX450", "7.5", 2048)], "2048 MiB.*4 GB"),
        ([replace(L4, driver="570.86.10")], r"570\.86\.10 is too old.*580"),
        ([replace(L4, driver="470.57.02")], r"470\.57\.02 is too old.*580"),
        ([V100, L4], "To use NVIDIA L4, set CUDA_VISIBLE_DEVICES=1"),
        (["Failed to initialize NVML: Driver/library version mismatch"], "mismatch.*Restart"),
        (["Failed to initialize NVML: GPU access blocked by the operating system"], "in Windows"),
        ([Card("Tesla K80", "3.7", 11441, driver="470.182.03")], "helps only with a T4"),
        ([replace(L4, memory_mib="[GPU requires reset]")], "needs a reset"),
        (["No devices were found"], "No devices were found"),
    ],
)
def test_a_card_that_cannot_gets_the_cpu_profile_and_one_line(nvidia_smi, capsys, cards, said):
    nvidia_smi(*cards)
    assert profile().name == "cpu"
    cli._explain_unused_card()
    assert re.fullmatch(rf"Using the cpu profile\. .*{said}.*\n", capsys.readouterr().err)
    assert re.search(said, preflight.check_gpu("cpu").fix)


@pytest.mark.parametrize(
    ("chosen", "expected"),
    [("1", "gpu"), ("GPU-00000001", "gpu"), ("0,1", "cpu"), ("-1,1", "cpu"), ("1 0", "gpu")],
)
def test_the_first_visible_card_decides(nvidia_smi, monkeypatch, chosen, expected):
    nvidia_smi(V100, L4)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    assert profile().name == expected


@pytest.mark.parametrize(
    ("report", "status"),
    [
        (f"{CARD}\nWARNING: infoROM is corrupted at gpu 0000:B3:00.0", 14),
        (f"{CARD}\nUnable to determine the device handle for GPU1: 0000:17:00.0: Unknown", 255),
        (CARD.replace("L4", "\udcf8\udc95") + "\r", 0),
        (CARD.replace("23034, 412", "[Insufficient Permissions], [N/A]"), 0),
    ],
)
def test_a_healthy_card_is_used_whatever_else_is_printed(nvidia_smi, report, status):
    nvidia_smi(report, status=status)
    assert profile().name == "gpu"


def test_a_mig_slice_stands_for_its_card(nvidia_smi, monkeypatch):
    rows = [CARD.replace("8.9", "6.1"), CARD.replace("0, GPU-ab", "1, GPU-cd")]
    listing = [
        "GPU 0: old (UUID: GPU-ab12)",
        "GPU 1: new",
        "  MIG 1g.10gb Device 0: (UUID: MIG-8e)",
    ]
    nvidia_smi("\n".join(rows + listing))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-8e")
    assert ([gpu.index for gpu in cuda.cards()], profile().name) == (["1"], "gpu")
    assert one_card_options()[-1] == "CUDA_VISIBLE_DEVICES=MIG-8e"


@pytest.mark.parametrize(
    ("value", "status"),
    [
        ("x86_64-conda-linux-gnu-cc", "ok"),
        ("gcc", "ok"),
        ("ccache gcc", "problem"),
        ("", "problem"),
    ],
)
def test_cc_may_name_a_compiler_that_is_not_installed_yet(monkeypatch, value, status):
    monkeypatch.setenv("PATH", "/nowhere")
    monkeypatch.setenv("CC", value)
    assert preflight.check_compiler().status == status


@pytest.mark.parametrize("name", CARDS)
def test_only_blackwell_is_steered_away_from_its_own_kernels(nvidia_smi, name):
    nvidia_smi(CARDS[name])
    full = ServeCommand(["vllm", "serve", "m"]).completed("gpu", 9)
    assert full.has("--attention-backend") == (name == "B200")
    assert ("VLLM_DISABLED_KERNELS" in full.environment("gpu")) == (name in ("B200", "RTX 5090"))


def test_under_wsl_the_driver_is_found_off_the_path(monkeypatch, tmp_path):
    write_nvidia_smi(tmp_path, CARDS["laptop"])
    monkeypatch.setattr(nvidia, "WSL_FOLDER", str(tmp_path))
    monkeypatch.setenv("PATH", "/nowhere")
    assert [gpu.capability for gpu in nvidia.report().gpus] == [(8, 9)]


@pytest.mark.parametrize(
    ("card", "variables", "said"),
    [(V100, {"SERVINGLAB_PROFILE": "gpu"}, "capability 7.0"), (L4, {"CC": "cc-9"}, "Unset CC")],
)
def test_doctor_and_the_installer_refuse_alike(private_home, nvidia_smi, card, variables, said):
    nvidia_smi(card)
    variables = variables | {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}
    doctor, run = servinglab("doctor", **variables), servinglab("run", "00", **variables)
    assert (doctor.returncode, run.returncode) == (1, 1)
    assert said in doctor.stdout and said in run.stderr
    assert not private_home.exists()


@pytest.mark.parametrize(
    ("card", "flags", "share"),
    [
        (L4, "", "0.8"),
        (CARDS["laptop"], "", "0.73"),
        (replace(L4, used_mib=15000), "", "0.29"),
        (replace(L4, used_mib="[N/A]"), "", "0.8"),
        (replace(L4, used_mib=15000), "--kv-cache-memory-bytes 256M", "0.05"),
        (L4, "--gpu-memory-utilization=0.95", "0.95"),
    ],
)
def test_vllm_asks_for_no_more_than_is_free(nvidia_smi, card, flags, share):
    nvidia_smi(card)
    full = ServeCommand(f"vllm serve m {flags}".split()).completed("gpu", 9)
    assert full.value("--gpu-memory-utilization") == share


def test_a_hidden_card_is_not_used(nvidia_smi, monkeypatch, capsys):
    nvidia_smi(CARD)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not needs_gpu()
    assert "Skipped" in capsys.readouterr().out


def test_the_gpu_sampler_survives_a_missing_reading(nvidia_smi):
    nvidia_smi(CARD.replace(", 17", ", [N/A]"))
    with watch_gpu() as recording:
        pass
    assert recording.peak("memory_mib") == 412
    assert math.isnan(recording.peak("utilization"))


def test_an_unknown_profile_is_refused(monkeypatch):
    monkeypatch.setenv("SERVINGLAB_PROFILE", "tpu")
    with pytest.raises(BadInputError, match="cpu or gpu"):
        profile()


def test_the_gpu_profile_gets_none_of_the_cpu_tuning(nvidia_smi):
    nvidia_smi(L4)
    full = ServeCommand(["vllm", "serve", "m"]).completed("gpu", 9)
    added = "--gpu-memory-utilization 0.8 --host 127.0.0.1 --port 9"
    assert " ".join(full.executable("gpu", quick_start=True)) == f"vllm serve m {added}"
    assert not {"LD_PRELOAD", "TORCH_COMPILE_DISABLE"} & set(full.environment("gpu"))
    assert not any("torch" in spec for spec in main_conda_specs("gpu"))
    assert "gxx 14.*" in set(main_conda_specs("gpu")) - set(main_conda_specs("cpu"))
    assert "pytorch ==2.13.0 cpu*" in main_conda_specs("cpu")


def test_a_learners_flags_win_however_they_are_spelled():
    given = "vllm serve m --dtype=half --kv_cache_memory_bytes 1G --no-enforce-eager -tp 2 --port 9"
    full = ServeCommand(given.split()).completed("cpu", 9)
    assert full.executable("cpu", quick_start=True) == f"{given} --host 127.0.0.1".split()
    assert "TORCH_COMPILE_DISABLE" not in full.environment("cpu")


@pytest.mark.parametrize(
    ("bfloat16", "chosen"), [(0.4, "bfloat16"), (1.1, "bfloat16"), (3, "float32")]
)
def test_float32_must_be_clearly_faster(bfloat16, chosen, monkeypatch):
    monkeypatch.delenv("SERVINGLAB_DTYPE", raising=False)
    monkeypatch.setattr(probes, "dtype_seconds", lambda: {"bfloat16": bfloat16, "float32": 1})
    assert probes.cpu_dtype() == chosen


def test_the_data_types_are_measured_once(private_home):
    measured = probes.dtype_seconds()
    assert set(measured) == {"bfloat16", "float32"}
    assert probes.dtype_seconds() == measured
