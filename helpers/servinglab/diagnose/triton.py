"""Why Triton did not load a model, or did not start."""

import re

from servinglab.diagnose.credentials import hidden
from servinglab.diagnose.rule import Rank
from servinglab.diagnose.safety import shown
from servinglab.diagnose.startup import LONGEST_EVIDENCE, advice, explain, proof_of
from servinglab.i18n import _

_FAILURE = re.compile(
    r"(?:Poll failed for model directory|failed to (?:load|poll)(?: model)?) '(?P<model>[^'\n]+)'"
    r"(?: version \d+)?: (?P<reason>.*)"
)
_HARMLESS = "Error: Failed to initialize NVML"  # Every start without a GPU logs it.


def load_failures(log: str) -> dict[str, str]:
    """Each model that failed, with the first reason that the log gives."""
    failures: dict[str, str] = {}
    for found in _FAILURE.finditer(log):
        failures.setdefault(found["model"], found["reason"].removesuffix('"'))
    return failures


def explain_load(reason: str, problem_in_folder: str) -> str:
    """Say what is wrong with the model's folder, if anything is, and quote Triton's reason."""
    evidence = hidden(re.split(r"(?:\\n|\n){2}At:", reason)[0].strip())[:LONGEST_EVIDENCE]
    if not problem_in_folder and (proof := proof_of(reason, Rank.ROOT, Rank.GENERAL)):
        return f"{advice(proof)}\n> {evidence}"
    return "\n".join(filter(None, [problem_in_folder, f"> {evidence}"]))


def explain_start(log: str, status: int) -> str:
    if proof := proof_of(log, Rank.ROOT, Rank.GENERAL):
        return f"{advice(proof)}\n> {proof.evidence}"
    if found := re.search(r"^error: creating server: .*", log, re.MULTILINE):
        return f"> {shown(found[0])}"
    return explain(log.replace(_HARMLESS, ""), status)


def backend_crash(log: str) -> str:
    """Describe a crash of the Python backend, which Triton would wait for without end."""
    loading = log.partition('"loading: ')[2]  # An earlier crash is the server's own.
    found = re.search(r"terminate called.*(\n.*what.*)?|\w+_backend_stub: error.*", loading)
    if not found:
        return ""
    headline = _("The process of Triton's Python backend crashed as it started.")
    return f"{headline}\n> {shown(' '.join(found[0].split()))}"
