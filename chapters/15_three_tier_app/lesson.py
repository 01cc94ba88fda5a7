# %% intro [markdown]
"""
# How does a picture become an answer?

Triton takes tensors and returns scores. People have photographs and want words. Two more programs
close that gap. Each of the three is called a *tier*, which has nothing to do with chapter 10's tiers
of service. You will be able to:

- move a model out of a web server, and say what that buys and what it costs;
- follow one request through every tier, and find where its time goes;
- spot the one line that stops Triton from batching;
- keep an application useful when its input is odd or its model is down.

Allow 45 minutes.
"""

# %% picture
import io
import shlex

import httpx
import pandas as pd

from servinglab import JsonEndpoint, plots, run_load, start_triton, start_uvicorn, summarize

plots.tiers_diagram()

# %% parameters tags=["parameters"]
REPOSITORY = "models_15"
QUICK = False

# %% models-text [markdown]
"""
Think of a restaurant. **Streamlit**, which turns a Python script into a web page, is the dining
room, where guests order and are served.
**FastAPI** is the waiter, who knows the guests and turns an order into a ticket. **Triton** is the
kitchen, which cooks several tickets at once and never meets a guest. The **model repository** is
its recipe book.

Ours holds two pretrained models, exported as in chapter 12. `resnet` names what is in a picture:
version 1 is ResNet-18, and version 2 is ResNet-50. `sentiment` is DistilBERT. The first run
downloads about 400 MB.
"""

# %% models
from servinglab import pretrained_repository

models = pretrained_repository(REPOSITORY)
repository = shlex.quote(str(models))
sorted(str(path.relative_to(models)) for path in models.rglob("*.*"))

# %% photo-text [markdown]
"""
Our test photograph is a cup of coffee, by Rachel Michetti. It is in the public domain, and ships
with scikit-image.
"""

# %% photo
from PIL import Image
from skimage import data


def saved(image: Image.Image, kind: str = "JPEG", **options: object) -> bytes:
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


photo = Image.fromarray(data.coffee())
upload = saved(photo)

# %% prepare-text [markdown]
"""
## From a file to a tensor

A model must be fed exactly as it was in training. `read_picture` cuts out the middle square and
resizes it to 224 × 224. `to_tensor` scales the values, puts the colour axis first, and adds a batch
axis. Note the `float32`: NumPy's default is `float64`, which Triton's client refuses. For text, the
model's tokenizer does this job, and gives two tensors of `int64`, as in chapter 12.
"""

# %% prepare
from servinglab import show_source
from servinglab.apps.three_tier.api import pictures

show_source(pictures.to_tensor)

# %% tensor tags=["nbval-check-output"]
tensor = pictures.to_tensor(pictures.read_picture(upload))
print(tensor.shape, tensor.dtype)

# %% inside-text [markdown]
"""
## The model inside FastAPI

Most services begin like this: one file, with the model loaded beside the route. Uvicorn is the web
server that runs it. Each request is one execution of the model.
"""

# %% inside
# %%writefile model_inside.py
import os
from pathlib import Path

import onnxruntime
from fastapi import FastAPI, UploadFile

from servinglab.apps.three_tier.api.pictures import read_picture, to_tensor

app, folder = FastAPI(), Path(os.environ["MODELS"], "resnet")
labels = (folder / "labels.txt").read_text().splitlines()
options = onnxruntime.SessionOptions()
options.add_session_config_entry("session.intra_op.allow_spinning", "0")
model = onnxruntime.InferenceSession(folder / "1/model.onnx", options)


@app.post("/inside")
def classify(file: UploadFile) -> str:
    (scores,) = model.run(["scores"], {"image": to_tensor(read_picture(file.file.read()))})
    return labels[scores.argmax()]


# %% inside-start
inside = start_uvicorn("uvicorn model_inside:app", env={"MODELS": models}, name="inside")
httpx.post(f"{inside.url}/inside", files={"file": upload}).json()

# %% moved-text [markdown]
"""
## The model in Triton

Now Triton runs the same model file, and FastAPI calls it over gRPC. A client is made **once**, at
start-up, and shared by all requests. We write the route twice. `/blocking` uses the ordinary
client, and `/awaiting` the asynchronous one. Nothing else differs.
"""

# %% moved
# %%writefile model_moved.py
import asyncio
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path

import tritonclient.grpc as triton
import tritonclient.grpc.aio as triton_aio
from fastapi import FastAPI, Request, UploadFile

from servinglab.apps.three_tier.api.pictures import read_picture, to_tensor


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[dict]:
    async with triton_aio.InferenceServerClient(os.environ["TRITON"]) as client:
        yield {
            "asynchronous": client,
            "ordinary": triton.InferenceServerClient(os.environ["TRITON"]),
        }


app = FastAPI(lifespan=lifespan)
labels = Path(os.environ["MODELS"], "resnet/labels.txt").read_text().splitlines()


def prepare(file: UploadFile) -> list:
    image = triton.InferInput("image", [1, 3, 224, 224], "FP32")
    return [image.set_data_from_numpy(to_tensor(read_picture(file.file.read())))]


@app.post("/blocking")
async def blocking(request: Request, file: UploadFile) -> str:
    inputs = await asyncio.to_thread(prepare, file)
    reply = request.state.ordinary.infer("resnet", inputs, model_version="1")
    return labels[reply.as_numpy("scores").argmax()]


@app.post("/awaiting")
async def awaiting(request: Request, file: UploadFile) -> str:
    inputs = await asyncio.to_thread(prepare, file)
    reply = await request.state.asynchronous.infer("resnet", inputs, model_version="1")
    return labels[reply.as_numpy("scores").argmax()]


# %% moved-start
triton = start_triton(f"tritonserver --model-repository {repository}")
settings = {"MODELS": models, "TRITON": triton.grpc_address}
moved = start_uvicorn("uvicorn model_moved:app", env=settings, name="moved")

# %% compare-text [markdown]
"""
**Predict.** Sixteen users upload at once, and Triton may form batches of up to 8. What batch sizes
will it see from each of the two routes? And will either be faster than the model inside?
"""

# %% compare
rows, formed = {}, {}
for route, server in {"inside": inside, "blocking": moved, "awaiting": moved}.items():
    target = JsonEndpoint(f"{server.url}/{route}")
    run_load(target, [upload] * 16, concurrency=16, progress=False)
    with triton.count_batches("resnet") as formed[route]:
        results = run_load(target, [upload] * (32 if QUICK else 256), concurrency=16)
    rows[route] = summarize(results)[["failed", "requests_per_s", "latency_p50", "latency_p99"]]
pd.DataFrame(rows).T.round(2)

# %% batches
sizes = pd.DataFrame(formed, index=pd.RangeIndex(1, 9, name="batch_size")).fillna(0)
plots.panels(sizes[["blocking", "awaiting"]], "executions")

# %% blocked tags=["nbval-check-output"]
print("largest batch from /blocking:", max(formed["blocking"]))

# %% compare-read [markdown]
"""
All `async def` routes share one thread, the **event loop**, and take turns only at an `await`. The
ordinary client does not give that thread up, so the whole web server stands still until Triton
answers. Triton never has two requests to batch, and a login would wait too. Use the asynchronous
client, or make the route a plain `def`, which FastAPI runs on another thread.

Now compare `inside` with `awaiting`. On a few shared cores, expect no gain, or a loss: ResNet batches
poorly on a CPU (chapter 13), and gRPC is extra work. If speed were the only question, a small model
could stay where it was. Moving it buys other things:

| | Model inside | Model in Triton |
|:-|:-|:-|
| Four web workers | Four copies of the weights | One copy, and one queue to batch from |
| A new model version | Restart the web server | Load it beside the old one |
| The model crashes | Login goes down with it | Only predictions fail |
| A GPU | Every web machine needs one | Only Triton's does |

## The finished service

`servinglab.apps.three_tier` adds what a product needs, and imports nothing else of ours, so you can
copy it out. `start_app` runs it with a temporary database, adds a user with a random password, and
logs in. There is no default password, and the database holds only an Argon2 hash.
"""

# %% app
from servinglab import start_app

inside.stop()
moved.stop()
app = start_app({"APP_TRITON": triton.grpc_address, "APP_REPOSITORY": models})

# %% choose tags=["nbval-check-output"]
for version in [1, 2]:
    route = f"/classify/picture?model=resnet&version={version}"
    reply = app.client.post(route, files={"file": upload}).json()
    print(reply["model"], reply["version"], reply["answer"])
reply = app.client.post("/classify/text", json={"text": "What a lovely cup."}).json()
print(reply["model"], reply["version"], reply["answer"])

# %% post-text [markdown]
"""
Triton returned only numbers. A **softmax** turns them into probabilities that add up to 1, and
`labels.txt` gives each position its name.
"""

# %% post
from servinglab.apps.three_tier.api.catalogue import Model

show_source(Model.best)

# %% trace-text [markdown]
"""
## Where does the time go?

Each reply says how long FastAPI spent on each stage. With one request alone, the growth of Triton's
counters is that request's share. This cell stands in for the page, and makes the same HTTP call.

**Predict.** What share of the time is the model itself?
"""

# %% trace
import time

before = triton.metrics()
reply = app.client.post("/classify/picture?version=1", files={"file": upload})
total_ms, spent = 1000 * reply.elapsed.total_seconds(), reply.json()["timings_ms"]
time.sleep(0.2)
grown_ms = (pd.Series(triton.metrics()) - pd.Series(before)) / 1000

# %% trace-plot
queue, whole = grown_ms[
    ["nv_inference_queue_duration_us_total", "nv_inference_request_duration_us_total"]
]
tiers = {
    "Streamlit": {"HTTP": total_ms - sum(spent.values())},
    "FastAPI →": {
        "receive": spent["receive"],
        "preprocess": spent["preprocess"],
        "gRPC": spent["triton"] - whole,
    },
    "Triton": {"queue": queue, "model": whole - queue},
    "FastAPI ←": {"postprocess": spent["postprocess"], "history": spent["history"]},
}
plots.trace(tiers)

# %% odd-text [markdown]
"""
`HTTP` and `gRPC` each include the way back. Everything outside the `model` bar would stay as it is
on the fastest GPU, and `preprocess` grows with the size of the upload.

## Pictures as people have them

Phones store a picture sideways, with an EXIF tag that says how to turn it. Scanners write 16 bits,
print shops use CMYK, and a transparent part may hide any colour. A plain `convert("RGB")` raises no
error for any of these, and gets several of them wrong.
"""

# %% odd
import numpy as np

sideways, cut_out = Image.Exif(), photo.convert("RGBA")
sideways[0x0112] = 6
cut_out.paste((0, 255, 0, 0), (0, 0, 600, 70))
odd = {
    "EXIF": saved(photo.rotate(90, expand=True), exif=sideways),
    "16-bit": saved(Image.fromarray(np.asarray(photo.convert("L"), "uint16") * 257), "PNG"),
    "alpha": saved(cut_out, "PNG"),
    "CMYK": saved(photo.convert("CMYK")),
    "WebP": saved(photo, "WEBP"),
}

# %% odd-plot
three = dict(list(odd.items())[:3])
plain = [Image.open(io.BytesIO(file)).convert("RGB").reduce(4) for file in three.values()]
careful = [pictures.read_picture(file).reduce(3) for file in three.values()]
plots.gallery(plain + careful, [f"{mark} {name}" for mark in "✗✓" for name in three])

# %% bad-text [markdown]
"""
The first three are what `convert` gives: sideways, blank white, and with a hidden colour showing.
The others are what our service sees.

The service goes by a file's content and not its name, so we upload every one as `커피.jpg`. We add
some that it should refuse. The last is a few kilobytes that would unpack into
100 million pixels.
"""

# %% bad tags=["nbval-check-output"]
bad = {"empty": b"", "cut": upload[:5000], "text": b"hello", "30 MB": bytes(30_000_000)}
bad["bomb"] = saved(Image.new("1", (10_000, 10_000)), "PNG")
for name, file in (odd | bad).items():
    reply = app.client.post("/classify/picture", files={"file": ("커피.jpg", file)})
    print(
        f"{name:7}",
        reply.status_code,
        reply.json().get("answer") or reply.json()["error"]["message"],
    )

# %% down-text [markdown]
"""
## When the kitchen is busy, or on fire

Login and history live in FastAPI and SQLite, and never ask Triton. First we read the history while
32 users keep Triton busy.
"""

# %% busy
import asyncio

from servinglab import run_load_async

crowd = run_load_async(
    app.endpoint("/classify/picture"), [upload] * (64 if QUICK else 160), concurrency=32
)
crowd = asyncio.create_task(crowd)
await asyncio.sleep(0.7)
history = await asyncio.to_thread(app.client.get, "/history")
print(
    f"history: {history.elapsed.total_seconds():.3f} s, prediction: {(await crowd).latency.median():.3f} s"
)

# %% kill-text [markdown]
"""
**Predict.** We kill Triton. Which of these three routes still work?
"""

# %% kill tags=["nbval-check-output"]
triton.kill()
print(
    "login  ",
    app.client.post("/login", json={"name": app.user, "password": app.password}).status_code,
)
print("history", app.client.get("/history").status_code)
reply = app.client.post("/classify/picture", files={"file": upload})
print("picture", reply.status_code, reply.json()["error"]["message"])

# %% back-text [markdown]
"""
**503** says "not now, try again". A Triton that is up but misses the deadline gives **504**. Neither
is the caller's fault, as a 4xx would be.

We start Triton again on the same port, and leave FastAPI alone. The shared client reconnects by
itself. gRPC would wait up to two minutes between tries, so the service lowers that to one second.
"""

# %% back
port = triton.grpc_address.split(":")[1]
triton = start_triton(
    f"tritonserver --model-repository {repository} --grpc-port {port}", quiet=True
)
patient = JsonEndpoint(f"{app.url}/classify/picture", api_key=app.token, attempts=10)
run_load(patient, [upload], concurrency=1).status.tolist()

# %% page-text [markdown]
"""
## The page

Streamlit turns a Python script into a web page, and runs it again after every click. This is the
part that takes a picture.
"""

# %% page-source
from pathlib import Path

script = Path(pictures.__file__).parents[1] / "page/page.py"
source = script.read_text()
print(source[source.index("def picture_view") : source.index("def text_view")].strip())

# %% page
from servinglab import start_streamlit, widgets

page = start_streamlit(["streamlit", "run", script], env={"APP_API_URL": app.url}, quiet=True)
widgets.open_page(page, login=(app.user, app.password))

# %% page-read [markdown]
"""
Log in, and try a photograph of your own. Below each answer, the page shows where the time went. If
you ran the whole notebook at once, its last code cell has stopped the servers. Select that cell,
and choose *Run All Above Selected Cell* from the Run menu.

Two things are often said about Streamlit, and both are wrong. It is not local by default: it
listens on every interface unless `server.address` is set. And FastAPI needs no CORS for it. CORS is
a browser's rule about calls to another site (chapter 20), and here the Python process makes the
calls.

The frame above reaches the page through JupyterLab's own address, under `/proxy/`. So it also works when
JupyterLab runs on a remote machine, with no second port to open.

## As containers

In production each tier gets a container, and they find each other by **service name**. *Docker
Compose* starts them all from one file. We let it check the workbook's file, and print how it wires
them. That needs no Docker engine.
"""

# %% compose
import json

from servinglab import deploy_folder, run_command

variables = {"MODEL_REPOSITORY": str(models.absolute()), "GRAFANA_PASSWORD": "only-to-validate"}
command = ["docker-compose", "-f", deploy_folder() / "compose.yaml", "config", "--format", "json"]
services = json.loads(run_command(command, env=variables))["services"]
services["page"]["environment"]["APP_API_URL"], services["api"]["environment"]["APP_TRITON"]

# %% compose-read [markdown]
"""
Inside a container, `localhost` is that container, so the address is `triton:8001`. Triton publishes
no port at all: the only way to a model is through the login. With Docker,
`docs/engineer/application.md` has the commands that start it. We have validated the file, and have
never run it.
"""

# %% stop
for server in [page, app, triton]:
    server.stop()

# %% takeaways [markdown]
"""
## Takeaways

- The page shows, FastAPI translates and remembers, and Triton computes. Each can fail or grow alone.
- Moving a model to Triton is not a speed-up in itself. Measure it.
- One blocking call in an `async def` stops the whole web server, and batching with it.
- Bad input is a 4xx that names the cause. A missing model server is 503, and a late one is 504.

The folder `models_15` holds about 400 MB, and can be deleted. In the lab you write the middle tier.
"""
