"""From a PyTorch module to a file that Triton can load, for batches of any size."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch

from servinglab.errors import BadInputError, ServinglabError
from servinglab.i18n import _
from servinglab.models.agreement import TOLERANCE, as_arrays, eager_outputs, largest_difference
from servinglab.models.repository import save

OPSET = 18  # The oldest that the exporter writes without converting, so older runtimes read it.
LARGEST_ONNX_BYTES = 2_000_000_000  # One protobuf message holds 2 GiB.


def export_onnx(
    model: Any,
    example: Mapping[str, Any],
    path: str | os.PathLike[str],
    *,
    outputs: Sequence[str] = ("scores",),
    free_axes: Mapping[int, str] | None = None,
) -> None:
    """Export the PyTorch `model` to an ONNX file at `path`, for batches of any size.

    `example` maps each input's name to an array, in the order of `forward`, and `outputs` names the
    outputs. Axis 0 is the batch, and `free_axes`, such as `{1: "tokens"}`, names other axes that
    may vary in every input. Nothing is written unless the file gives the model's results.
    """
    inputs = _rows(example, 2)  # The exporter takes a size of 1 for a constant.
    if (count := len(eager_outputs(model, inputs))) != len(outputs):
        raise BadInputError(_("`outputs` needs one name for each of {count} outputs.", count=count))
    if sum(tensor.nbytes for tensor in model.state_dict().values()) > LARGEST_ONNX_BYTES:
        raise BadInputError(_("The weights exceed 2 GB, the most that one ONNX file holds."))
    with _quiet():
        program = torch.onnx.export(
            model,
            tuple(map(torch.tensor, inputs.values())),
            input_names=list(inputs),
            output_names=list(outputs),
            dynamic_shapes=[{0: "batch", **(free_axes or {})} for _name in inputs],
            opset_version=OPSET,
            verbose=False,
        )
        content = program.model_proto.SerializeToString()
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4  # A failure is raised, so it need not be printed too.
    session = onnxruntime.InferenceSession(content, options, ["CPUExecutionProvider"])
    _verify(lambda batch: session.run(None, batch), model, example)
    save(Path(path), content)


def export_torchscript(
    model: Any, example: Mapping[str, Any], path: str | os.PathLike[str]
) -> None:
    """Trace the PyTorch `model`, and write it to `path` if it gives the model's results.

    `example` maps each input's name to an array, in the order of `forward`. Axis 0 is the batch.
    """
    inputs = _rows(example, 2)
    eager_outputs(model, inputs)
    content = io.BytesIO()
    with _quiet():
        traced = torch.jit.trace(model, tuple(map(torch.tensor, inputs.values())))
        torch.jit.save(traced, content)
    _verify(lambda batch: eager_outputs(traced, batch), model, example)
    save(Path(path), content.getvalue())


def _rows(example: Mapping[str, Any], count: int) -> dict[str, Any]:
    arrays = as_arrays(example)
    if not all(array.ndim and array.size for array in arrays.values()):
        raise BadInputError(_("Each input needs a batch axis, with at least one row."))
    return {name: array[np.arange(count) % len(array)] for name, array in arrays.items()}


def _verify(
    run: Callable[[dict[str, Any]], Sequence[Any]], model: Any, example: Mapping[str, Any]
) -> None:
    for count in (1, 3):
        batch = _rows(example, count)
        try:
            largest_difference(run(batch), eager_outputs(model, batch), TOLERANCE)
        except Exception as error:  # ONNX Runtime's errors share no narrower base.
            raise ServinglabError(
                _(
                    "The exported model is wrong for a batch of {count}, so it was not saved. "
                    "{reason}",
                    count=count,
                    reason=str(error)[:400],
                )
            ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporters warn about their own internals. `_verify` catches what matters."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
