"""Comparing a model's outputs with those of the eager PyTorch model that it came from."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from servinglab.errors import BadInputError, ServinglabError
from servinglab.i18n import _

# Of the largest output. Loose enough for a GPU's TF32 arithmetic.
TOLERANCE = 0.01


def as_arrays(inputs: Mapping[str, Any]) -> dict[str, Any]:
    if not isinstance(inputs, Mapping) or not inputs:
        raise BadInputError(_('Give the inputs by name, as in `{{"pixels": array}}`.'))
    return {name: np.asarray(tensor) for name, tensor in inputs.items()}


def eager_outputs(model: Any, inputs: Mapping[str, Any]) -> list[Any]:
    """Run the PyTorch model on the inputs, in their order, and return its outputs as arrays."""
    import torch

    if getattr(model, "training", False):
        raise BadInputError(_("The model is in training mode. Call `model.eval()` first."))
    with torch.no_grad():
        results = model(*map(torch.tensor, as_arrays(inputs).values()))
    results = results if isinstance(results, tuple | list) else [results]
    if not all(isinstance(result, torch.Tensor) for result in results):
        raise BadInputError(_("The model must return a tensor or a tuple of tensors. Wrap it."))
    return [result.numpy() for result in results]


def largest_difference(found: Sequence[Any], expected: Sequence[Any], tolerance: float) -> float:
    """Return the largest difference. Raise if it is over `tolerance` of the largest output."""
    shapes = [[list(array.shape) for array in side] for side in (found, expected)]
    if shapes[0] != shapes[1]:
        raise ServinglabError(
            _(
                "The outputs have shapes {found}, but the eager model's have {expected}.",
                found=shapes[0],
                expected=shapes[1],
            )
        )
    largest = 0.0
    for theirs, ours in zip(found, expected, strict=True):
        difference = float(np.abs(theirs.astype(float) - ours).max(initial=0))
        if not difference <= tolerance * np.abs(ours.astype(float)).max(initial=0):  # NaN too
            raise ServinglabError(
                _(
                    "The outputs differ from the eager model's by up to {difference:.3g}.",
                    difference=difference,
                )
            )
        largest = max(largest, difference)
    return largest
