"""How long a paced engine's step takes, and the arguments that tell vLLM so."""

import json
import os
from dataclasses import asdict, dataclass
from numbers import Real

from servinglab.errors import BadInputError
from servinglab.i18n import _

WORKER = "servinglab.apps.paced_worker.PacedWorker"
REFUSER = "servinglab.apps.paced_worker:RefuseLogits"
LONGEST_MS = 10_000
# These replace the paced worker or its settings, or need a model's layers.
NOT_PACED = ["--worker-cls", "--additional-config", "--speculative-config", "--enable-lora"]
NOT_PACED += ["--tensor-parallel-size", "-tp", "--pipeline-parallel-size", "-pp"]
NOT_PACED += ["--kv-cache-dtype", "--kv-transfer-config", "--runner", "--logits-processors"]
# The GPU rehearsal sets this to a step's milliseconds, which paces every engine that we start.
REHEARSAL_VARIABLE = "SERVINGLAB_PACE_MS"


@dataclass(frozen=True)
class Pace:
    step_ms: float = 4
    token_ms: float = 0.01  # more for each token that the step reads or writes

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            is_number = isinstance(value, Real) and not isinstance(value, bool)
            if not (is_number and 0 <= value <= LONGEST_MS):
                raise BadInputError(
                    _(
                        "`{name}` must be a number from 0 to {most}, not {value!r}.",
                        name=name,
                        most=LONGEST_MS,
                        value=value,
                    )
                )

    def engine_arguments(self) -> dict[str, object]:
        times = {name: float(value) for name, value in asdict(self).items()}
        return {"worker_cls": WORKER, "additional_config": times}

    def flags(self) -> list[str]:
        times = json.dumps(self.engine_arguments()["additional_config"])
        return ["--worker-cls", WORKER, "--additional-config", times]


def rehearsal_pace() -> Pace | None:
    step_ms = os.environ.get(REHEARSAL_VARIABLE)
    return Pace(float(step_ms)) if step_ms else None
