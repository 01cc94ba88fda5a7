"""A real `tritonserver`, under the supervisor."""

import json
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar, cast
from urllib.parse import quote

from servinglab.diagnose.triton import backend_crash, explain_load, explain_start, load_failures
from servinglab.display import Output, card, show
from servinglab.environment.install import ensure_triton
from servinglab.errors import BadInputError, ServerError
from servinglab.i18n import _
from servinglab.load.triton_target import TritonEndpoint, infer_inputs
from servinglab.machine.docker import triton_in_container
from servinglab.models import agreement, config
from servinglab.models.repository import problem_in
from servinglab.servers import triton_access
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, split_command, stop_named
from servinglab.servers.triton_command import TritonCommand, require_model_name
from servinglab.servers.triton_private import NOT_HIDDEN
from servinglab.servers.triton_tools import pull_image

MODEL_SECONDS = 600  # to load, to unload, or to answer
Client = TypeVar("Client")


class TritonServer(Server):
    """A running server, as `start_triton` returns it. `with` stops it at the end of the block."""

    def __init__(
        self, process: Supervised, ports: Mapping[str, int], repositories: Sequence[Path]
    ) -> None:
        self.http_address = f"{LOOPBACK}:{ports['http']}"
        self.grpc_address = f"{LOOPBACK}:{ports['grpc']}"
        self.metrics_address = f"{LOOPBACK}:{ports['metrics']}"
        super().__init__(f"http://{self.http_address}", process, triton_access.headers(ports))
        self.in_container = triton_in_container()
        self._metrics_url = f"http://{self.metrics_address}"
        self._repositories = list(repositories)

    def __repr__(self) -> str:
        return f"<TritonServer at {self.url}>"

    @property
    def control_headers(self) -> dict[str, str]:
        """The keys to the model repository, shared memory, trace and logging, as headers."""
        return dict(self._headers)

    def authorize(self, client: Client) -> Client:
        """Have a `tritonclient` client send `control_headers` with every call, and return it."""

        def add_keys(request: Any) -> None:
            request.headers = {**self._headers, **request.headers}

        cast(Any, client).register_plugin(add_keys)
        return client

    def load(self, model: str) -> None:
        """Load or reload a model. Unlike Triton's own reply, a failure here names its cause."""
        folder = _folder_of(require_model_name(model), self._repositories)
        config.refuse_folder_as_config(folder / config.FILE_NAME)  # It would crash the server.
        logged = len(self._own().log())
        try:
            self._fetch(f"/v2/repository/{_route(model)}/load", {}, timeout=MODEL_SECONDS)
        except ServerError as error:
            reason = load_failures(self._own().log()[logged:]).get(model, str(error))
            cause = explain_load(reason, problem_in(folder))
            headline = _("Triton could not load `{model}`.", model=model)
            raise ServerError(f"{headline}\n{cause}", cause=cause) from None

    def unload(self, model: str) -> None:
        """Unload a model, and wait until it is gone. Triton's own reply does not wait."""
        self._fetch(f"/v2/repository/{_route(model)}/unload", {}, timeout=MODEL_SECONDS)

        def gone() -> bool:
            index = json.loads(self._fetch("/v2/repository/index", {}))
            states = {row.get("state") for row in index if row["name"] == model}
            return not states & {"READY", "UNLOADING"}

        deadline = time.monotonic() + MODEL_SECONDS
        while not gone():
            if time.monotonic() > deadline:
                raise ServerError(
                    _("Gave up on {name} after {seconds:g} s.", name=model, seconds=MODEL_SECONDS)
                )
            time.sleep(0.05)

    def infer(
        self, model: str, inputs: Mapping[str, Any], *, version: int | str = ""
    ) -> dict[str, Any]:
        """Send named arrays, and return the named outputs in the order of the model's config."""
        import tritonclient.http as library

        arrays = agreement.as_arrays(inputs)
        metadata = json.loads(self._fetch(f"/v2/{_route(model, version)}"))
        _refuse_misfit(arrays, metadata)
        with library.InferenceServerClient(
            self.http_address, network_timeout=MODEL_SECONDS
        ) as client:
            try:
                result = client.infer(model, infer_inputs(library, arrays), str(version))
            except library.InferenceServerException as error:
                raise ServerError(str(error.message())) from None
        return {port["name"]: result.as_numpy(port["name"]) for port in metadata["outputs"]}

    def compare(
        self,
        model: str,
        eager: Any,
        inputs: Mapping[str, Any],
        *,
        version: int | str = "",
        tolerance: float = agreement.TOLERANCE,
    ) -> float:
        """The largest difference between the served outputs and the `eager` PyTorch model's.

        Raises if their shapes differ, or it exceeds `tolerance` times the largest output.
        """
        served = self.infer(model, inputs, version=version)
        expected = agreement.eager_outputs(eager, inputs)
        return agreement.largest_difference(list(served.values()), expected, tolerance)

    def endpoint(self, model: str, protocol: str = "grpc") -> TritonEndpoint:
        """A target for `run_load`, over `grpc`, `http` or `json`."""
        address = self.grpc_address if protocol == "grpc" else self.http_address
        return TritonEndpoint(address, model, protocol=protocol)

    @contextmanager
    def count_batches(self, model: str) -> Iterator[Counter[int]]:
        """After the `with` block, the counter holds how often each batch size was executed."""
        before = self._batches(model)
        formed: Counter[int] = Counter()
        yield formed
        formed.update(dict(sorted((self._batches(model) - before).items())))

    def _started(self) -> bool:
        process = self._own()
        if process.running and (crash := backend_crash(process.log())):
            raise ServerError(f"{crash}\n{process.log_path}", cause=crash)
        # Metrics is the last of the three services to start.
        return self._answers("/metrics", root=self._metrics_url)

    def _batches(self, model: str) -> Counter[int]:
        # Triton counts a batch just after it has answered, so wait for two readings to agree.
        earlier = None
        for _reading in range(10):
            counts: Counter[int] = Counter()
            for version in json.loads(self._fetch(f"/v2/{_route(model)}/stats"))["model_stats"]:
                for size in version["batch_stats"]:
                    counts[size["batch_size"]] += size["compute_infer"]["count"]
            if counts == earlier:
                break
            earlier = counts
            time.sleep(0.03)
        return counts


def start_triton(
    command: str | Sequence[str], *, name: str = "Triton", quiet: bool = False, timeout: float = 900
) -> TritonServer:
    """Run a `tritonserver` command and wait until it answers.

    It runs in NVIDIA's container where Docker can use a GPU, and otherwise from NVIDIA's wheel,
    which is installed on first use. Loopback addresses, free ports and keys to its control APIs
    are added, and the whole command is shown. A server of the same `name` is stopped first.
    """
    given = TritonCommand(split_command(command))
    if triton_in_container():
        pull_image()
        prepare = given.in_container
    else:
        prepare = partial(given.from_wheel, ensure_triton())
    stop_named(name)
    with ExitStack() as on_failure:
        ports = {}
        for service, wanted in given.wanted_ports.items():
            ports[service] = Port(wanted, f"--{service}-port", server=name)
            on_failure.callback(ports[service].release)
        numbers = {service: port.number for service, port in ports.items()}
        launch = prepare(numbers)
        process = Supervised(
            name,
            launch.command,
            env=launch.env,
            ports=list(ports.values()),
            shown_as=launch.shown_as,
            cleanup=launch.cleanup,
            explain=partial(_explain_exit, given.repositories),
        )
        on_failure.callback(process.stop)
        server = TritonServer(process, numbers, [f.absolute() for f in given.repositories])
        process.wait_until(server._started, timeout=timeout)
        version = json.loads(server._fetch("/v2"))["version"]
        on_failure.pop_all()
    if NOT_HIDDEN in process.log():
        show(lambda: _unhidden_card(server.log(NOT_HIDDEN)))
    if not quiet:
        show(lambda: _ready_card(version, server.in_container, process.command))
    return server


def _ready_card(version: str, in_container: bool, command: str) -> Output:
    if in_container:
        text = _(
            "Triton {version} is running in NVIDIA's container, with the native ONNX Runtime, "
            "LibTorch and TensorRT backends.",
            version=version,
        )
    else:
        text = _(
            "Triton {version} is running from NVIDIA's wheel, on the CPU. Its `onnxruntime` and "
            "`pytorch` backends are written in Python, and are not the container's native ones.",
            version=version,
        )
    return card(text, tone="good", code=command)


def _unhidden_card(evidence: str) -> Output:
    text = _("This system cannot hide Triton from its other users. Send it nothing private.")
    return card(text, tone="bad", code=evidence)


def _explain_exit(repositories: Sequence[Path], log: str, status: int) -> str:
    causes = [
        _("Triton could not load `{model}`.", model=model)
        + f"\n{explain_load(reason, problem_in(_folder_of(model, repositories)))}"
        for model, reason in load_failures(log).items()
    ]
    # This one crashes the server before it can log anything.
    for repository in repositories:
        folders = repository.glob(f"*/{config.FILE_NAME}/")
        causes += [problem_in(folder.parent) for folder in folders]
    return "\n\n".join(causes[:5]) or explain_start(log, status)


def _folder_of(model: str, repositories: Sequence[Path]) -> Path:
    folders = [repository / model for repository in repositories]
    folder = next((folder for folder in folders if folder.is_dir()), folders[0])
    here = Path.cwd()
    return folder.relative_to(here) if folder.is_relative_to(here) else folder


def _route(model: str, version: int | str = "") -> str:
    suffix = "" if version == "" else f"/versions/{quote(str(version), safe='')}"
    return f"models/{require_model_name(model)}{suffix}"


def _refuse_misfit(arrays: Mapping[str, Any], metadata: Mapping[str, Any]) -> None:
    """Triton takes a missing batch axis for a batch that is too large, and says that instead."""
    shapes = {port["name"]: port["shape"] for port in metadata["inputs"]}
    for name, array in arrays.items():
        if name not in shapes:
            names = ", ".join(shapes)
            raise BadInputError(
                _("The model has no input `{name}`. It has: {names}", name=name, names=names)
            )
        if array.ndim != len(shapes[name]):
            raise BadInputError(
                _(
                    "The input `{name}` has shape {found}, but the model takes {expected}. Is the "
                    "batch axis there, once?",
                    name=name,
                    found=list(array.shape),
                    expected=shapes[name],
                )
            )
