"""Exported files take any batch size, and a wrong one is never saved."""

import numpy as np
import onnx
import pytest
import torch

from servinglab import BadInputError, ServinglabError, examples, export_onnx, export_torchscript
from servinglab.models.agreement import largest_difference
from triton_support import ONE

exporters = pytest.mark.parametrize("export", [export_onnx, export_torchscript])


def test_an_example_of_one_row_still_gives_a_free_batch_axis(tmp_path):
    export_onnx(examples.mlp([4, 3]), ONE, tmp_path / "1/model.onnx")
    saved = onnx.load(tmp_path / "1/model.onnx")
    assert saved.graph.input[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    assert saved.ir_version <= 10  # The newest that the container's ONNX Runtime reads.
    assert [path.name for path in (tmp_path / "1").iterdir()] == ["model.onnx"]


def test_a_trace_that_froze_the_batch_size_does_not_replace_the_file(tmp_path):
    class Counting(torch.nn.Module):
        def forward(self, x):
            return x * len(x)

    path = tmp_path / "model.pt"
    path.write_text("earlier")
    with pytest.raises(ServinglabError, match="wrong for a batch of 1"):
        export_torchscript(Counting().eval(), ONE, path)
    assert path.read_text() == "earlier"


@exporters
@pytest.mark.parametrize(
    ("training", "example", "message"),
    [
        (True, ONE, "training mode"),
        (False, ONE["x"], "by name"),
        (False, {"x": ONE["x"][:0]}, "at least one row"),
    ],
)
def test_bad_input_is_named(export, training, example, message, tmp_path):
    with pytest.raises(BadInputError, match=message):
        export(examples.mlp([4, 3]).train(training), example, tmp_path / "model")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("served", "message"),
    [(np.empty(0), "shapes"), (np.full((1, 2), np.nan), "differ"), (np.zeros((1, 2)), "differ")],
)
def test_empty_or_wrong_outputs_do_not_pass_a_comparison(served, message):
    with pytest.raises(ServinglabError, match=message):
        largest_difference([served], [np.ones((1, 2))], tolerance=0.01)


def test_no_test_digit_is_trained_on():
    train, test = examples.digits()
    assert (len(train.labels), len(test.labels)) == (1437, 360)
    assert not {row.tobytes() for row in train.pixels} & {row.tobytes() for row in test.pixels}
