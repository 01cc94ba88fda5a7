"""The model repository of the application chapters."""

import filecmp
import os
from pathlib import Path

from servinglab.display import Progress
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.models.repository import save, write_config
from servinglab.paths import home

# Exports are kept under this name. Change it when an export changes.
EDITION = "1"

_SERVING = """backend: "onnxruntime"
max_batch_size: 8
dynamic_batching { }
instance_group [ { count: 1 } ]
version_policy { all { } }
"""
_CONFIGS = {
    "resnet": """input [ { name: "image", data_type: TYPE_FP32, dims: [ 3, 224, 224 ] } ]
output [ { name: "scores", data_type: TYPE_FP32, dims: [ 1000 ] } ]
""",
    "sentiment": """input [
  { name: "input_ids", data_type: TYPE_INT64, dims: [ -1 ] },
  { name: "attention_mask", data_type: TYPE_INT64, dims: [ -1 ] }
]
output [ { name: "scores", data_type: TYPE_FP32, dims: [ 2 ] } ]
""",
}
_FILES = {
    "resnet": ["1/model.onnx", "2/model.onnx", "labels.txt"],
    "sentiment": ["1/model.onnx", "labels.txt", "tokenizer.json"],
}


def pretrained_repository(folder: str | os.PathLike[str], *models: str) -> Path:
    """Put `models` (by default `resnet` and `sentiment`) into the Triton repository at `folder`.

    Returns its path. Each is downloaded and exported once. A file that is already there is left as
    it is, and another model of the same name is refused, because added files would change it.
    """
    if unknown := [name for name in models if name not in _FILES]:
        names = ", ".join(_FILES)
        raise BadInputError(
            _("There is no model {name!r}. Choose from: {names}", name=unknown[0], names=names)
        )
    folder = Path(folder).expanduser()
    for name in models or _FILES:
        kept = home() / "exports" / EDITION / name
        if not all((kept / file).is_file() for file in _FILES[name]):
            with Progress() as progress:
                progress.update(_("Exporting {name}. This is done only once.", name=name))
                (_export_resnet if name == "resnet" else _export_sentiment)(kept)
        _refuse_another_model(folder / name, kept)
        if not Path(folder, name, "config.pbtxt").exists():
            write_config(Path(folder, name), _SERVING + _CONFIGS[name])
        for file in _FILES[name]:
            # Copied and not linked: overwriting a link would spoil every later chapter.
            if not (target := Path(folder, name, file)).exists():
                save(target, (kept / file).read_bytes())
    return folder


def _refuse_another_model(folder: Path, kept: Path) -> None:
    if all((folder / file).exists() for file in ["config.pbtxt", *_FILES[folder.name]]):
        return  # Nothing will be added.
    for file in folder.glob("[0-9]*/[!.]*"):
        ours = kept / file.relative_to(folder)
        if not (ours.is_file() and filecmp.cmp(file, ours)):
            raise BadInputError(
                _(
                    "{folder} holds another model of that name, and was left as it is. Choose "
                    "another folder.",
                    folder=folder,
                )
            )


def _export_resnet(folder: Path) -> None:
    import torch
    from torchvision.models import ResNet18_Weights

    from servinglab.examples import image_model
    from servinglab.models.export import export_onnx

    example = {"image": torch.rand(1, 3, 224, 224)}
    for version, layers in (("1", 18), ("2", 50)):
        export_onnx(image_model(layers), example, folder / version / "model.onnx")
    save(folder / "labels.txt", "\n".join(ResNet18_Weights.DEFAULT.meta["categories"]) + "\n")


def _export_sentiment(folder: Path) -> None:
    from servinglab.examples import text_model
    from servinglab.models.export import export_onnx

    model, tokenizer = text_model()
    tokens = tokenizer(["It works."], padding="max_length", max_length=8, return_tensors="np")
    example = {name: tokens[name] for name in ("input_ids", "attention_mask")}
    export_onnx(model, example, folder / "1/model.onnx", free_axes={1: "tokens"})
    save(folder / "tokenizer.json", tokenizer.backend_tokenizer.to_str())
    save(folder / "labels.txt", "negative\npositive\n")
