"""Checks for lab 12."""

import copy
import shutil
from collections.abc import Callable
from numbers import Integral
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch

from servinglab import examples
from servinglab.checks.outcome import Wrong, attempted, call, exercise, require_served
from servinglab.checks.triton_lab import (
    ONE_INSTANCE,
    deploy,
    deploy_answer,
    folder_of,
    http_client,
    start_empty,
)
from servinglab.errors import ServerError, ServinglabError
from servinglab.i18n import _
from servinglab.models.export import export_onnx
from servinglab.servers.triton import TritonServer

_DIGITS = f"""backend: "onnxruntime"
max_batch_size: 8
input [ {{ name: "pixels", data_type: TYPE_FP32, dims: [ 784 ] }} ]
output [ {{ name: "scores", data_type: TYPE_FP32, dims: [ 10 ] }} ]
{ONE_INSTANCE}"""


def start(epochs: int) -> TritonServer:
    """The lab's server, with the model `digits` loaded."""
    server = start_empty()
    example = {"pixels": _pictures(2)}
    model = examples.digit_classifier(epochs=epochs)
    export_onnx(model, example, folder_of(server, "digits") / "1/model.onnx")
    deploy(server, "digits", _DIGITS)
    server.compare("digits", model, example)
    return server


@exercise
def export(function: Callable[[Any, Path], Any], server: TritonServer) -> str:
    path = folder_of(server, "exported") / "1/model.onnx"
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir(parents=True)
    model = examples.mlp([784, 32, 10])
    given = copy.deepcopy(model).train()
    call(lambda: function(given, path) or True)  # It need not return anything.
    if not path.is_file():
        raise Wrong(_("There is no file at `path`. Save the exported model there."))
    deploy_answer(server, "exported", f'backend: "onnxruntime" {ONE_INSTANCE}')
    with http_client(server) as client:
        metadata = client.get_model_metadata("exported")
    names = [tensor["name"] for tensor in metadata["inputs"] + metadata["outputs"]]
    if names != ["pixels", "scores"]:
        raise Wrong(_("The tensors are named {names}, not `pixels` and `scores`.", names=names))
    if (shape := metadata["inputs"][0]["shape"])[0] != -1:
        raise Wrong(_("The input's shape is fixed at {shape}. Free the batch axis.", shape=shape))
    try:
        for rows in (1, 3):
            server.compare("exported", model, {"pixels": _pictures(rows)})
    except ServinglabError as error:
        raise Wrong(str(error)) from error
    if any(node.op_type == "Dropout" for node in onnx.load(path).graph.node):
        raise Wrong(
            _(
                "The file still has its dropout layer. ONNX Runtime happens to skip that, but "
                "another runtime may not. Which mode was the model in?"
            )
        )
    return _("Triton serves your file, and it agrees with the eager model.")


@exercise
def describe(config: str, server: TritonServer) -> str:
    path = folder_of(server, "topics") / "1/model.onnx"
    attempted(config)
    if not path.exists():
        export_onnx(_topics(), _tokens(2, 4), path, free_axes={1: "length"})
    parsed = deploy_answer(server, "topics", config)
    if not (parsed.input and parsed.output):
        raise Wrong(_("Auto-completion would do, but this time list the tensors yourself."))
    if parsed.max_batch_size != 4:
        raise Wrong(_("`max_batch_size` is {size}. It should be 4.", size=parsed.max_batch_size))
    for rows, length in ((1, 5), (4, 12)):
        try:
            server.compare("topics", _topics(), _tokens(rows, length))
        except ServinglabError as error:
            refused = _("The server refused a request: {error}", error=str(error)[:200])
            raise Wrong(f"{refused}\n{_('Which value in `dims` means any length?')}") from error
    return _("The model answers for texts of different lengths, alone and four at a time.")


@exercise
def classify(function: Callable[[Any, Any], int], server: TritonServer) -> str:
    pictures = _pictures(40)
    right = [server.infer("digits", {"pixels": row[None]})["scores"].argmax() for row in pictures]
    answers = []
    with http_client(server) as client, server.count_batches("digits") as executed:
        for picture in pictures.astype(float).reshape(-1, 28, 28):
            try:
                answers.append(call(function, client, picture))
            except Wrong as mistake:
                raise _explained(mistake) from mistake
    require_served(executed)
    if not all(isinstance(answer, Integral) for answer in answers):
        raise Wrong(_("Return the digit as a whole number: the position of the highest score."))
    if answers != right:
        raise Wrong(_("Those are not the model's digits. Send the pixels unchanged, row by row."))
    return _("Every picture got the model's own answer.")


@exercise
def roll_out(function: Callable[[Path, Path, Any], Any], server: TritonServer) -> str:
    folder, new_file = folder_of(server, "live"), folder_of(server, "staging") / "new.onnx"
    old, new = (examples.mlp([784, 32, 10], seed=seed) for seed in (1, 2))
    example = {"pixels": _pictures(2)}
    shutil.rmtree(folder, ignore_errors=True)
    export_onnx(old, example, folder / "1/model.onnx")
    export_onnx(new, example, new_file)
    deploy(server, "live", _DIGITS)
    with (
        http_client(server) as client,
        patch.object(client, "unload_model", wraps=client.unload_model) as unload,
    ):
        call(lambda: function(folder, new_file, client) or True)
        ready = [version for version in "12" if client.is_model_ready("live", version)]
    if not (folder / "2/model.onnx").is_file():
        raise Wrong(_("The new file belongs at `2/model.onnx`, inside the model's folder."))
    if "2" not in ready:
        raise Wrong(_("The file is in place, but version 2 is not served. Tell Triton to load."))
    if "1" not in ready:
        raise Wrong(_("Version 1 was unloaded. By default only the highest version is kept."))
    if unload.called:
        raise Wrong(_("While the model was unloaded, its clients got errors. Loading is enough."))
    for version, eager in (("1", old), ("2", new), ("", new)):
        try:
            server.compare("live", eager, example, version=version)
        except ServerError:
            raise
        except ServinglabError as error:
            raise Wrong(_("Version 1 must stay the old model, and 2 be the new one.")) from error
    return _("Both versions answer, and a request that names none gets the new one.")


def _explained(mistake: Wrong) -> Wrong:
    said = str(mistake)
    if "batch-size must be" in said or "unexpected shape" in said:
        return Wrong(f"{said}\n{_('The shape must be [1, 784]: one row, with its batch axis.')}")
    if "FP64" in said:
        return Wrong(f"{said}\n{_('Convert the picture to float32, and send it as FP32.')}")
    return mistake


def _pictures(count: int) -> Any:
    return examples.digits()[1].pixels[:count]


def _tokens(rows: int, length: int) -> dict[str, Any]:
    return {"tokens": np.random.default_rng(0).integers(1000, size=(rows, length))}


def _topics() -> Any:
    class Topics(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.Embedding.from_pretrained(
                torch.arange(3000.0).sin().view(-1, 3)
            )

        def forward(self, tokens: Any) -> Any:
            return self.weights(tokens).mean(dim=1)

    return Topics().eval()
