import shutil

import numpy as np

from servinglab import examples, export_onnx, export_torchscript, start_triton

CONFIG = """backend: "onnxruntime"
max_batch_size: 8
input [ { name: "x", data_type: TYPE_FP32, dims: [ 4 ] } ]
output [ { name: "scores", data_type: TYPE_FP32, dims: [ 3 ] } ]
instance_group [ { count: 1 } ]
"""
ROWS = np.random.default_rng(0).random((8, 4), dtype="float32")
ONE = {"x": ROWS[:1]}


class Bench:
    """A real server in explicit mode, and a quick way to give it model folders."""

    def __init__(self, folder, *flags):
        self.eager = examples.mlp([4, 16, 3])
        self.files = folder / "files"
        export_onnx(self.eager, ONE, self.files / "model.onnx")
        export_torchscript(self.eager, ONE, self.files / "model.pt")
        self.repository = folder / "my models; $(echo 모델)"
        self.repository.mkdir()
        self.command = ["tritonserver", "--model-repository", self.repository]
        self.server = start_triton([*self.command, "--model-control-mode=explicit", *flags])
        self._count = 0

    def lay_out(self, config=CONFIG, file="model.onnx", at=None, repository=None):
        """Unchecked, as a user's editor would write it. Returns the new model's name."""
        self._count += 1
        folder = (repository or self.repository) / f"model{self._count}"
        target = folder / (at or f"1/{file}")
        target.parent.mkdir(parents=True)
        shutil.copy(self.files / file, target)
        if config is not None:
            raw = config if isinstance(config, bytes) else config.encode()
            (folder / "config.pbtxt").write_bytes(raw)
        return folder.name

    def load(self, *arguments, **options):
        model = self.lay_out(*arguments, **options)
        self.server.load(model)
        return model
