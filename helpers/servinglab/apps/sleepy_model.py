"""A `model.py` for Triton's Python backend. It sleeps for `seconds` and returns them."""

import time
from typing import Any

import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        asked = [triton.get_input_tensor_by_name(each, "seconds").as_numpy() for each in requests]
        time.sleep(max(float(seconds.max()) for seconds in asked))
        return [triton.InferenceResponse([triton.Tensor("slept", seconds)]) for seconds in asked]
