import io
import json
from contextlib import contextmanager

import numpy as np
from fastapi.testclient import TestClient
from PIL import Image
from skimage import data

from servinglab import pretrained_repository, start_app, start_triton
from servinglab.apps.three_tier.api import create_app
from servinglab.servers.web import PAGE_FOLDER

COFFEE = Image.fromarray(data.coffee())  # By Rachel Michetti, CC0.
PASSWORD = "long enough"


def saved(image, kind="PNG", **options):
    file = io.BytesIO()
    image.save(file, kind, **options)
    return file.getvalue()


def turned(orientation, method, kind="JPEG"):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return saved(COFFEE.transpose(method), kind, exif=exif.tobytes())


def deep(dtype, white):
    return Image.fromarray((np.asarray(COFFEE.convert("L")) / 255 * white).astype(dtype))


class Tiers:
    """A real Triton and the real service."""

    def __init__(self, repository, *flags, **settings):
        self.repository = repository
        self._command = ["tritonserver", "--model-repository", repository, *flags]
        self.triton = start_triton(self._command)
        self.settings = {"APP_TRITON": self.triton.grpc_address, "APP_REPOSITORY": repository}
        self.app = start_app(self.settings | settings)
        self.client = self.app.client

    def picture(self, file, name="photo.jpg", **params):
        return self.client.post("/classify/picture", files={"file": (name, file)}, params=params)

    def text(self, text="Good.", **params):
        return self.client.post("/classify/text", json={"text": text}, params=params)

    def restart_triton(self):
        ports = [f"--grpc-port={self.triton.grpc_address.split(':')[1]}"]
        self.triton = start_triton([*self._command, *ports])


def small_repository(folder):
    """Labels and the real tokenizer, without weights, for tests in which no model runs."""
    for name in ("resnet", "sentiment"):
        (folder / name).mkdir()
        (folder / name / "labels.txt").write_text("negative\npositive\n")
    (pretrained_repository(folder, "sentiment") / "sentiment/1/model.onnx").write_bytes(b"")
    return folder


@contextmanager
def in_process(repository, database, monkeypatch):
    """A client of the service in this process, with the users `one` and `two`."""
    settings = {"TRITON": "127.0.0.1:9", "REPOSITORY": repository, "DATABASE": database}
    for name, value in settings.items():
        monkeypatch.setenv(f"APP_{name}", str(value))
    with TestClient(create_app()) as client:
        client.service = client.app_state["service"]
        for name in ("one", "two"):
            client.service.accounts.set_password(name, PASSWORD)
        yield client


def sentences(language):
    return json.loads((PAGE_FOLDER / f"{language}.json").read_bytes())


def refusal(reply):
    return reply.status_code, reply.json()["error"]["code"]
