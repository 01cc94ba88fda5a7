"""llmcompressor's own environment. It cannot share vLLM's, which pins other package versions."""

from servinglab.environment import spec
from servinglab.environment.layers import Layers, Step
from servinglab.i18n import _
from servinglab.paths import home


class QuantizePlan(Layers):
    def __init__(self) -> None:
        conda_specs = spec.conda_specs("cpu", "requirements/quantize.yml")
        super().__init__(home() / "envs/quantize", conda_specs, spec.requirements_file("quantize"))

    def steps(self) -> list[Step]:
        return [
            Step("conda", _("Installing Python for llmcompressor"), 2, self._install_conda),
            Step("packages", _("Installing llmcompressor"), 1, self._install_packages),
        ]
