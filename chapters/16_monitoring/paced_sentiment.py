"""For the GPU rehearsal: a Triton model with the text model's inputs, and a large GPU's speed."""

import time
from typing import Any

import numpy as np
import triton_python_backend_utils as backend

BATCH_SECONDS, TOKEN_SECONDS = 0.001, 0.000_000_5  # 3 ms for eight texts of 512 tokens


class TritonPythonModel:
    def execute(self, requests: list[Any]) -> list[Any]:
        texts = [backend.get_input_tensor_by_name(r, "input_ids").as_numpy() for r in requests]
        time.sleep(BATCH_SECONDS + TOKEN_SECONDS * sum(tokens.size for tokens in texts))
        scores = [np.zeros((len(tokens), 2), "float32") for tokens in texts]
        return [backend.InferenceResponse([backend.Tensor("scores", each)]) for each in scores]
