"""A machine with an NVIDIA driver and nothing else. Its card is listed, but CUDA cannot open it.

The pretend libraries come first on the loader's path, so a real card is hidden as well.
"""

import os
import re
import subprocess
import sys
import sysconfig
from pathlib import Path

from cards import write_nvidia_smi

ENVIRONMENT_BIN = Path(sys.prefix, "bin")
CUDA_HEADER = Path(sysconfig.get_path("purelib"), "nvidia/cu13/include/cuda.h")
CUDA_ERROR_NO_DEVICE = 100
NOT_ON_A_BARE_MACHINE = re.compile(
    r"(.*-)?(gcc|g\+\+|cc|c\+\+|cpp|clang.*|as|ld(\..*)?|make|nvcc|ptxas|docker|nvidia-.*)(-\d+)?"
)


def variables(folder, *cards):
    """Builds the machine in `folder`, and returns the variables that put a process on it."""
    programs, libraries = folder / "bin", folder / "lib"
    write_nvidia_smi(programs, *cards)
    _link_system_programs(programs)
    libraries.mkdir()
    _build_nvml(libraries, cards[0], len(cards))
    _build_cuda(libraries)
    return {
        "PATH": f"{ENVIRONMENT_BIN}{os.pathsep}{programs}",
        "LD_LIBRARY_PATH": str(libraries),
        "SERVINGLAB_PROFILE": "gpu",
        "SERVINGLAB_TRITON": "wheel",
    }


def _link_system_programs(folder):
    found = {p.name: p for system in ("/bin", "/usr/bin") for p in Path(system).iterdir()}
    for name, program in found.items():
        if not NOT_ON_A_BARE_MACHINE.fullmatch(name):
            (folder / name).symlink_to(program)


def _build_nvml(folder, card, count):
    major, minor = card.capability.split(".")
    values = {"COUNT": count, "NAME": f'"{card.name}"', "DRIVER": f'"{card.driver}"'}
    values |= {"MAJOR": major, "MINOR": minor}
    values |= {"TOTAL_MIB": card.memory_mib, "USED_MIB": card.used_mib}
    source = Path(__file__).with_name("pretend_nvml.c").read_text()
    definitions = [f"#define {name} {value}" for name, value in values.items()]
    _compile("\n".join([*definitions, source]), folder / "libnvidia-ml.so.1")


def _build_cuda(folder):
    """Every function of the driver's API, each of which answers that there is no device."""
    header = CUDA_HEADER.read_text()
    names = set(re.findall(r"\bcu[A-Z]\w+", header))
    names |= {f"{name}_{stream}" for name in names for stream in ("ptsz", "ptds")}
    functions = dict.fromkeys(sorted(names), f"() {{ return {CUDA_ERROR_NO_DEVICE}; }}")
    functions["cuDriverGetVersion"] = "(int *version) { *version = 13000; return 0; }"
    functions["cuGetProcAddress"] = functions["cuGetProcAddress_v2"] = (
        "(const char *name, void **found) {"
        ' *found = dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); return 0; }'
    )
    source = "\n".join(f"int {name}{body}" for name, body in functions.items())
    _compile(f"#include <dlfcn.h>\n{source}", folder / "libcuda.so.1")


def _compile(source, library):
    command = [ENVIRONMENT_BIN / "gcc", "-shared", "-fPIC", f"-Wl,-soname,{library.name}"]
    subprocess.run([*command, "-xc", "-", "-ldl", "-o", library], input=source.encode(), check=True)
