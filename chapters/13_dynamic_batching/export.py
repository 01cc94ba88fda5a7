"""The project that `servinglab export` makes of this chapter: Triton with dynamic batching."""

from pathlib import Path

import numpy as np

from servinglab.examples import mlp
from servinglab.export.project import Project
from servinglab.models.export import export_onnx

WIDE_MODEL = [784, 4096, 4096, 4096, 10]  # the lesson's layer widths


def write_model(folder: Path) -> None:
    example = {"x": np.ones((2, WIDE_MODEL[0]), "float32")}
    export_onnx(mlp(WIDE_MODEL), example, folder / "models/wide/1/model.onnx")
    (folder / "config.pbtxt").rename(folder / "models/wide/config.pbtxt")


PROJECT = Project(templates=["triton"], generate=write_model)
