"""The data and models of the Triton chapters. Every model comes in evaluation mode."""

from collections.abc import Sequence
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from servinglab.display import Progress
from servinglab.errors import BadInputError
from servinglab.i18n import _
from servinglab.machine.models import downloading

__all__ = ["digit_classifier", "digits", "image_model", "mlp", "text_model"]

IMAGE_MODELS = {18: "timm/resnet18.a1_in1k", 50: "timm/resnet50.a1_in1k"}
TEXT_MODEL = "distilbert/distilbert-base-uncased-finetuned-sst-2-english"


class Digits(NamedTuple):
    pixels: Any  # float32, a row of 784 values from 0 to 1 for each picture
    labels: Any


def digits() -> tuple[Digits, Digits]:
    """Return a training set and a test set of handwritten digits, with `pixels` and `labels`.

    They are the UCI optical digits, by E. Alpaydin and C. Kaynak, as scikit-learn ships them,
    enlarged from 8 × 8 pixels to rows of 28 × 28 = 784.
    """
    from sklearn.datasets import load_digits

    data = load_digits()
    small = torch.tensor(data.images / 16, dtype=torch.float32)[:, None]
    pixels = nn.functional.interpolate(small, size=28, mode="bilinear").flatten(1).numpy()
    shuffled = np.random.RandomState(0).permutation(len(pixels))
    test, train = (Digits(pixels[rows], data.target[rows]) for rows in np.split(shuffled, [360]))
    return train, test


def mlp(widths: Sequence[int], *, seed: int = 0) -> Any:
    """Return linear layers of these `widths`, with ReLU, dropout and random weights from `seed`."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        blocks = [[nn.Linear(*pair), nn.ReLU(), nn.Dropout(0.2)] for pair in pairwise(widths)]
    return nn.Sequential(*[layer for block in blocks for layer in block][:-2]).eval()


def digit_classifier(hidden: Sequence[int] = (256, 128), *, epochs: int = 5) -> Any:
    """Return an `mlp` with the inner widths `hidden`, trained on `digits` for `epochs` passes."""
    pixels, labels = map(torch.tensor, digits()[0])
    model = mlp([784, *hidden, 10]).train()
    optimizer = torch.optim.Adam(model.parameters())
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for epoch in range(epochs):
            optimizer.param_groups[0]["lr"] = 0.001 * (1 - epoch / epochs) ** 2
            for rows in torch.randperm(len(labels)).split(64):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(pixels[rows]), labels[rows]).backward()
                optimizer.step()
    return model.eval()


def image_model(layers: int = 18) -> Any:
    """Return a ResNet of 18 or 50 `layers`, trained on ImageNet (47 or 102 MB on first use)."""
    from safetensors.torch import load_file
    from torchvision.models import get_model

    if layers not in IMAGE_MODELS:
        raise BadInputError(_("`layers` is 18 or 50, not {value!r}.", value=layers))
    model, file = get_model(f"resnet{layers}"), "model.safetensors"
    model.load_state_dict(load_file(_fetch(IMAGE_MODELS[layers], file) / file))
    return model.eval()


def text_model() -> tuple[Any, Any]:
    """Return DistilBERT for English sentiment (268 MB on first use), and its tokenizer.

    The model takes `input_ids` and `attention_mask`, and scores negative and positive.
    """
    import transformers

    files = ["config.json", "model.safetensors", "tokenizer_config.json", "vocab.txt"]
    folder = _fetch(TEXT_MODEL, *files)
    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForSequenceClassification.from_pretrained(folder)
    return _Logits(model).eval(), transformers.AutoTokenizer.from_pretrained(folder)


class _Logits(nn.Module):  # type: ignore[misc]
    """Exporters want tensors, and transformers returns an object."""

    def __init__(self, model: Any) -> None:
        super().__init__()
        self.model = model

    def forward(self, input_ids: Any, attention_mask: Any) -> Any:
        return self.model(input_ids=input_ids, attention_mask=attention_mask).logits


def _fetch(model: str, *files: str) -> Path:
    """The folder that holds these files. The network is asked only for what is missing."""
    import huggingface_hub as hub

    with Progress() as progress:
        for name in files:
            path = hub.try_to_load_from_cache(model, name)
            if not isinstance(path, str):
                progress.update(f"{_('Downloading the model')}: {model}")
                with downloading(model):
                    path = hub.hf_hub_download(model, name)
    return Path(str(path)).parent
