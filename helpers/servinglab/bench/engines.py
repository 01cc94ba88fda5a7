"""vLLM as the workbook starts it, against Ollama, its own defaults and the hardware."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from servinglab.bench.generation import about, common_flags, dtype, our_vllm, throughput
from servinglab.bench.pairing import Pair
from servinglab.machine.probes import memory_bandwidth
from servinglab.machine.profiles import profile
from servinglab.memory.plan import plan_memory
from servinglab.servers.launch import Command
from servinglab.servers.ollama import OllamaServer, start_ollama
from servinglab.servers.ports import LOOPBACK
from servinglab.servers.vllm.server import VllmServer, launch_vllm
from servinglab.servers.vllm.settings import ServeCommand, private_variables

USERS = 50
SLOTS = (8, 16, 32, 50)
OLLAMA_MODEL = "benchmark"


@contextmanager
def ollama_default() -> Iterator[Pair]:
    with _ollama({}, create=True) as ollama, our_vllm() as vllm:
        yield _against_ollama(vllm, ollama, {})


@contextmanager
def ollama_tuned() -> Iterator[Pair]:
    speeds = {}
    for slots in SLOTS:
        with _ollama(_tuned(slots), create=slots == SLOTS[0]) as ollama:
            speeds[slots] = throughput(ollama.endpoint(OLLAMA_MODEL), USERS, USERS)["tokens_per_s"]
    best = _tuned(max(speeds, key=speeds.__getitem__))
    with _ollama(best) as ollama, our_vllm() as vllm:
        tried = {slots: round(speed) for slots, speed in speeds.items()}
        yield _against_ollama(vllm, ollama, {"variables": best, "tokens_per_s_by_slots": tried})


@contextmanager
def vllm_tuning() -> Iterator[Pair]:
    eager = not shutil.which("g++")  # By default vLLM compiles the model, which needs it.
    with _plain_vllm(eager=eager) as plain, our_vllm() as ours:
        sides = {"ours": ours, "defaults": plain}
        yield Pair(
            {name: partial(throughput, side, USERS, 2 * USERS) for name, side in sides.items()},
            about(USERS, 2 * USERS) | {"defaults_compiled": not eager},
        )


@contextmanager
def vllm_start() -> Iterator[Pair]:
    def seconds(ours: bool) -> dict[str, float]:
        with our_vllm() if ours else _plain_vllm(eager=True) as server:
            return {"seconds": server.startup_seconds}

    seconds(ours=True)  # Brings the libraries and the weights into the page cache for both.
    sides = {"defaults": partial(seconds, False), "ours": partial(seconds, True)}
    yield Pair(sides, {"model": profile().model, "dtype": dtype()})


@contextmanager
def decode_ceiling() -> Iterator[Pair]:
    weights = plan_memory(profile().model, kv_gib=1, dtype=dtype()).weight_bytes
    assert weights is not None
    with our_vllm() as server:
        sides = {
            "measured": lambda: {"tokens_per_s": 1 / throughput(server, 1, 3)["itl_p50"]},
            "ceiling": lambda: {"tokens_per_s": memory_bandwidth() / weights},
        }
        yield Pair(sides, about(1, 3) | {"weight_bytes": weights})


def _against_ollama(vllm: VllmServer, ollama: OllamaServer, settings: dict[str, object]) -> Pair:
    sides = {
        "vllm": partial(throughput, vllm, USERS, USERS),
        "ollama": partial(throughput, ollama.endpoint(OLLAMA_MODEL), USERS, USERS),
    }
    theirs = {"version": ollama.version(), "weights": "float16", **settings}
    return Pair(sides, about(USERS, USERS) | {"ollama": theirs})


def _tuned(slots: int) -> dict[str, int]:
    """Ollama reserves the whole context for each slot, and is faster when that is short."""
    context = max(256, 2 * profile().answer_tokens)
    return {"OLLAMA_NUM_PARALLEL": slots, "OLLAMA_CONTEXT_LENGTH": context}


@contextmanager
def _ollama(settings: dict[str, int], *, create: bool = False) -> Iterator[OllamaServer]:
    # It would unload the model while it waits for its turn.
    staying = {**settings, "OLLAMA_KEEP_ALIVE": -1}
    with start_ollama(staying, name="Ollama benchmark", quiet=True) as server:
        if create:
            server.import_model(OLLAMA_MODEL, profile().model)
        server.load(OLLAMA_MODEL)
        yield server


def _plain_vllm(*, eager: bool) -> VllmServer:
    """The `vllm` program with its own defaults, apart from loopback, telemetry and the cache."""
    given = ServeCommand(["vllm", "serve", *common_flags(), *["--enforce-eager"] * eager])
    private = private_variables(offline=True)
    private |= {"TORCH_COMPILE_DISABLE": "1"} if eager and not shutil.which("g++") else {}

    def command(port: int) -> Command:
        return Command([*given.words, "--host", LOOPBACK, "--port", str(port)])

    return launch_vllm("vLLM defaults", given, command, private, quiet=True, timeout=1800)
