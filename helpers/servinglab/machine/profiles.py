"""The hardware profile: which packages get installed, and the model and sizes lessons use."""

import os
from dataclasses import dataclass

from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.machine import cuda


@dataclass(frozen=True)
class Profile:
    name: str
    model: str
    answer_tokens: int  # A faster device needs longer answers for a load to be seen in metrics.


PROFILES = {
    "cpu": Profile("cpu", "HuggingFaceTB/SmolLM2-135M-Instruct", answer_tokens=32),
    "gpu": Profile("gpu", "HuggingFaceTB/SmolLM2-360M-Instruct", answer_tokens=256),
}


def profile() -> Profile:
    """Return the hardware profile, which has a `name` (cpu or gpu), `model` and `answer_tokens`.

    `SERVINGLAB_PROFILE` chooses it. If that is unset, it is gpu where vLLM can use the first card.
    """
    name = os.environ.get("SERVINGLAB_PROFILE") or detect()
    if name not in PROFILES:
        raise BadInputError(_("SERVINGLAB_PROFILE must be cpu or gpu, not {name!r}.", name=name))
    return PROFILES[name]


def detect() -> str:
    return "gpu" if cuda.is_usable() else "cpu"
