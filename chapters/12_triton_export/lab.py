# %% intro [markdown]
"""
# Lab 12: From a module to a second version

You will export a model, describe one, call one, and replace one while it is serving. Every check
loads your work into a real Triton server. Replace each `...`, run the cell, and run the check below
it.

Allow 30 minutes.
"""

# %% imports
import shutil
import warnings
from pathlib import Path

import numpy as np
import torch
import tritonclient.http as triton

from servinglab.checks import triton_export as check

# %% parameters tags=["parameters"]
EPOCHS = 2

# %% start
warnings.simplefilter("ignore", FutureWarning)
server = check.start(EPOCHS)

# %% export-text [markdown]
"""
## 1. Export

`model` comes straight from training. It takes rows of 784 numbers. Save it at `path` as ONNX, with
`torch.onnx.export`. Name the input `pixels` and the output `scores`, and let a batch have any number
of rows.
"""


# %% export
def export(model: torch.nn.Module, path: Path) -> None:
    # begin answer
    program = torch.onnx.export(
        model.eval(),
        (torch.rand(2, 784),),
        input_names=["pixels"],
        output_names=["scores"],
        dynamic_shapes=[{0: "batch"}],
        opset_version=18,
        verbose=False,
    )
    program.save(path)
    # end answer


# %% export-check tags=["check"]
check.export(export, server)

# %% describe-text [markdown]
"""
## 2. Describe

A colleague has exported the model `topics` to ONNX:

| Tensor | Name | Type | Shape |
|:-|:-|:-|:-|
| Input | `tokens` | int64 | batch × any length |
| Output | `scores` | float32 | batch × 3 |

Return the text of its `config.pbtxt`. List both tensors, and allow up to four rows at a time.
"""


# %% describe
def topics_config() -> str:
    # begin answer
    return """
    backend: "onnxruntime"
    max_batch_size: 4
    input [ { name: "tokens", data_type: TYPE_INT64, dims: [ -1 ] } ]
    output [ { name: "scores", data_type: TYPE_FP32, dims: [ 3 ] } ]
    """
    # end answer


# %% describe-check tags=["check"]
check.describe(topics_config(), server)

# %% classify-text [markdown]
"""
## 3. Call

The model `digits` is loaded. `picture` is one 28 × 28 array of float64, with values from 0 to 1.
Ask the server which digit it shows, and return that as a whole number.
`client.get_model_metadata("digits")` tells you what the model takes.
"""


# %% classify
def classify(client: triton.InferenceServerClient, picture: np.ndarray) -> int:
    # begin answer
    row = picture.reshape(1, 784).astype("float32")
    pixels = triton.InferInput("pixels", row.shape, "FP32").set_data_from_numpy(row)
    return int(client.infer("digits", [pixels]).as_numpy("scores").argmax())
    # end answer


# %% classify-check tags=["check"]
check.classify(classify, server)

# %% roll-out-text [markdown]
"""
## 4. Roll out a version

The model `live` is serving version 1 from `folder`, and `new_file` is a better ONNX file with the
same tensors. Put it into service as version 2. Clients that ask for version 1 must still get the
old model, and you may not restart the server.
"""


# %% roll-out
def roll_out(folder: Path, new_file: Path, client: triton.InferenceServerClient) -> None:
    # begin answer
    (folder / "2").mkdir()
    shutil.copy(new_file, folder / "2/model.onnx")
    with (folder / "config.pbtxt").open("a") as config:
        config.write("version_policy { all {} }\n")
    client.load_model("live")
    # end answer


# %% roll-out-check tags=["check"]
check.roll_out(roll_out, server)

# %% end [markdown]
"""
So far requests have come one at a time. In the next chapter they share an execution.
"""

# %% stop
server.stop()
