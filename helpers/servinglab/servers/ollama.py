"""A real `ollama serve`, under the supervisor."""

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

from servinglab.display import card, show
from servinglab.environment.install import ensure_tool
from servinglab.environment.ollama import OllamaPlan
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.load.openai_target import Endpoint
from servinglab.machine.hardware import thread_limit
from servinglab.machine.models import MODEL_FILES, is_downloaded
from servinglab.machine.profiles import profile
from servinglab.paths import home
from servinglab.servers.commands import run_command
from servinglab.servers.handle import Server
from servinglab.servers.ports import LOOPBACK, Port
from servinglab.servers.supervisor import Supervised, stop_named

LOAD_SECONDS = 900
# The chat format of SmolLM2 and Qwen, and no penalty on repetition, which vLLM does not apply.
CHATML = """TEMPLATE "{{ range .Messages }}<|im_start|>{{ .Role }}
{{ .Content }}<|im_end|>
{{ end }}<|im_start|>assistant
"
PARAMETER repeat_penalty 1
"""
_FROM = re.compile(r"^[ \t]*FROM[ \t]+(.*\S)", re.MULTILINE | re.IGNORECASE)
_THREADS = re.compile(r"^[ \t]*PARAMETER[ \t]+num_thread\b", re.MULTILINE | re.IGNORECASE)
# With these it could listen elsewhere, call home, or use the learner's own Ollama's models.
_OURS = ("OLLAMA_HOST", "OLLAMA_NO_CLOUD", "OLLAMA_MODELS", "HOME")


class OllamaServer(Server):
    """A running server, as `start_ollama` returns it. `with` stops it at the end of the block."""

    def __init__(self, url: str, process: Supervised, program: Path, env: dict[str, str]) -> None:
        super().__init__(url, process)
        self.startup_seconds = 0.0
        self._program, self._variables = program, env

    def __repr__(self) -> str:
        return f"<OllamaServer at {self.url}>"

    def create(self, name: str, modelfile: str) -> None:
        """`ollama create`, from the text of a Modelfile whose `FROM` is a folder of safetensors."""
        sources = _FROM.findall(modelfile)
        # Given a name in place of a folder, Ollama would download that model.
        if len(sources) != 1 or not Path(sources[0]).is_dir():
            raise BadInputError(_("A Modelfile here has one `FROM`, which names a model's folder."))
        # vLLM obeys OMP_NUM_THREADS and Ollama does not, which would make a comparison unfair.
        if (threads := thread_limit()) and not _THREADS.search(modelfile):
            modelfile += f"\nPARAMETER num_thread {threads}\n"
        with tempfile.TemporaryDirectory(dir=self._variables["HOME"]) as scratch:
            _without_links(Path(sources[0]), Path(scratch, "model"))
            file = Path(scratch, "Modelfile")
            file.write_text(_FROM.sub("FROM ./model", modelfile))
            command = [str(self._program), "create", "--file", str(file), "--", name]
            run_command(command, env=self._variables, timeout=LOAD_SECONDS)

    def import_model(self, name: str, model: str) -> None:
        """Create `name` from a Hugging Face model, which must use ChatML, as vLLM serves it."""
        from huggingface_hub import snapshot_download

        cached = is_downloaded(model)
        folder = snapshot_download(model, allow_patterns=MODEL_FILES, local_files_only=cached)
        self.create(name, f"FROM {folder}\n{CHATML}")

    def load(self, model: str) -> dict[str, object]:
        """Load a model now, and not on its first request. Returns its row of `/api/ps`."""
        self._fetch("/api/generate", {"model": model}, timeout=LOAD_SECONDS)
        rows = json.loads(self._fetch("/api/ps"))["models"]
        return dict(next(row for row in rows if row["name"] in (model, f"{model}:latest")))

    def endpoint(self, model: str) -> Endpoint:
        """A target for `run_load`, through Ollama's OpenAI-style routes."""
        return Endpoint(self.url, model)

    def version(self) -> str:
        return str(json.loads(self._fetch("/api/version"))["version"])


def start_ollama(
    env: Mapping[str, object] | None = None, *, name: str = "Ollama", quiet: bool = False
) -> OllamaServer:
    """Run `ollama serve` with these variables, which are its only settings, and wait for it.

    Ollama is installed on first use. It gets a free loopback port and a model store of its own.
    A server of the same `name` is stopped first.
    """
    given = {str(variable): str(value) for variable, value in (env or {}).items()}
    for variable in filter(given.__contains__, _OURS):
        raise BadInputError(
            _("Leave out `{name}`. It is set so that Ollama stays on this machine.", name=variable)
        )
    plan = OllamaPlan(profile().name)
    ensure_tool(plan)
    stop_named(name)
    port = Port(server=name)
    folder = home() / "ollama"
    folder.mkdir(parents=True, exist_ok=True)
    folder.chmod(0o700)  # It holds copies of the learner's own models.
    # A setting left in the shell would change what "default" means. Ollama ignores an empty one.
    variables = {variable: "" for variable in os.environ if variable.startswith("OLLAMA_")}
    variables |= given | {
        "OLLAMA_HOST": f"{LOOPBACK}:{port.number}",
        "OLLAMA_NO_CLOUD": "1",
        "OLLAMA_MODELS": str(folder / "models"),
        "OLLAMA_NOPRUNE": "1",  # Another notebook may be importing into the same store.
        "HOME": str(folder),
    }
    shown = [*(f"{variable}={value}" for variable, value in given.items()), "ollama", "serve"]
    began = time.monotonic()
    command = [str(plan.program), "serve"]
    process = Supervised(name, command, env=variables, ports=[port], shown_as=shown)
    server = OllamaServer(f"http://{LOOPBACK}:{port.number}", process, plan.program, variables)
    process.wait_until(lambda: server._answers("/api/version"), timeout=LOAD_SECONDS)
    server.startup_seconds = time.monotonic() - began
    if not quiet:
        show(lambda: card(_("Ready at {url}", url=server.url), tone="good", code=process.command))
    return server


def _without_links(source: Path, target: Path) -> None:
    """Ollama refuses the symbolic links that Hugging Face's cache is made of."""
    target.mkdir()
    for file in filter(Path.is_file, source.iterdir()):
        try:
            (target / file.name).hardlink_to(file.resolve())
        except OSError:
            shutil.copyfile(file, target / file.name)
