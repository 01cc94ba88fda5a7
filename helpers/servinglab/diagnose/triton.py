"""Why Triton did not load a model, or did not start."""

import re

from servinglab.diagnose.startup import LONGEST_EVIDENCE, explain
from servinglab.i18n import _

_FAILURE = re.compile(
    r"(?:Poll failed for model directory|failed to (?:load|poll)(?: model)?) '(?P<model>[^'\n]+)'"
    r"(?: version \d+)?: (?P<reason>.*)"
)
_BAD_FLAG = re.compile(
    r"(unrecognized option|option '.*' (is ambiguous|requires an)|Unexpected argument"
    r"|[Ii]nvalid (argument for|option value)).*"
)
_HARMLESS = "Error: Failed to initialize NVML"  # Every start without a GPU logs it.


def load_failures(log: str) -> dict[str, str]:
    """Each model that failed, with the first reason that the log gives."""
    failures: dict[str, str] = {}
    for found in _FAILURE.finditer(log):
        failures.setdefault(found["model"], found["reason"].removesuffix('"'))
    return failures


def explain_load(reason: str, problem_in_folder: str) -> str:
    """What is wrong with the model's folder if anything is, then Triton's own words."""
    evidence = re.split(r"(?:\\n|\n){2}At:", reason)[0].strip()[:LONGEST_EVIDENCE]
    return "\n".join(filter(None, [problem_in_folder or _advice(evidence), f"> {evidence}"]))


def explain_start(log: str, status: int) -> str:
    if found := _BAD_FLAG.search(log):
        advice = _("A flag or its value is not accepted. Check the spelling.")
        return f"{advice}\n> {found[0][:LONGEST_EVIDENCE]}"
    if found := re.search(r"^error: creating server: .*", log, re.MULTILINE):
        return f"> {found[0][:LONGEST_EVIDENCE]}"
    return explain(log.replace(_HARMLESS, ""), status)


def backend_crash(log: str) -> str:
    """Triton does not notice this crash, and would wait for the backend for ever."""
    loading = log.partition('"loading: ')[2]  # An earlier crash is the server's own.
    found = re.search(r"terminate called.*(\n.*what.*)?|\w+_backend_stub: error.*", loading)
    if not found:
        return ""
    headline = _("The process of Triton's Python backend crashed as it started.")
    return f"{headline}\n> {' '.join(found[0].split())[:LONGEST_EVIDENCE]}"


def _advice(reason: str) -> str:
    if "no GPUs are available" in reason:
        return _("This server has no GPU. Use `KIND_CPU`, or leave `kind` out.")
    if "unable to find backend library" in reason:
        return _("There is no such backend here. Check its name; TensorRT needs the container.")
    if "unexpected platform type" in reason:
        return _('Write `backend: "onnxruntime"` or `backend: "pytorch"` in place of `platform`.')
    if "at least one version must be available" in reason:
        return _("No version folder matches the config's `version_policy`.")
    if re.search(r"Protobuf parsing failed|PytorchStreamReader failed", reason):
        return _("The model's file is not in the format that its backend reads.")
    return ""
