# %% intro [markdown]
"""
# gRPC or HTTP, and how long should I wait?

A served model is only as quick and as dependable as the call that reaches it. This chapter follows
that call from end to end. You will be able to:

- choose between gRPC, binary HTTP and JSON by measuring them;
- find out why a call ends in "Deadline Exceeded", and cure the right cause;
- use the asynchronous client and the generated stub;
- shorten the model's own time with INT8, and check what that costs in accuracy.

Allow 45 minutes.
"""

# %% picture
import shlex

import numpy as np
import pandas as pd
import torch

from servinglab import examples, export_onnx, plots, run_load, start_triton, summarize, write_config

plots.deadline_diagram()

# %% parameters tags=["parameters"]
REPOSITORY = "models_14"
QUICK = False

# %% mean-text [markdown]
"""
## Three ways to send a tensor

To time the transport, we want a model that costs almost nothing. This one averages each row,
whatever its length.
"""


# %% mean
from servinglab import lesson_repository


class Mean(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return x.mean(dim=1, keepdim=True)


models = lesson_repository(REPOSITORY)
export_onnx(
    Mean().eval(), {"x": torch.rand(2, 5)}, models / "mean/1/model.onnx", free_axes={1: "n"}
)

# %% start
tensors = """
max_batch_size: 8
input [ { name: "x", data_type: TYPE_FP32, dims: [ -1 ] } ]
output [ { name: "scores", data_type: TYPE_FP32, dims: [ 1 ] } ]
instance_group [ { count: 1 } ]
"""
write_config(models / "mean", 'backend: "onnxruntime"' + tensors)
flags = "--model-control-mode explicit --load-model mean"
command = f"tritonserver --model-repository {shlex.quote(str(models))} {flags}"
server = start_triton(command)

# %% wire-text [markdown]
"""
Triton takes the same calls on two ports. One speaks HTTP, and the other *gRPC*, a binary protocol
for calling a function on another machine. gRPC sends a tensor as raw bytes. It is often said that
HTTP cannot, but Triton's HTTP client does so by default: a short JSON header, then the bytes. Only
with `binary_data=False` does it write each number as text, which is also what you get from `curl`
or `requests.post(json=...)`.

We use two tensors: one the size of a digit, and one the size of a 224 × 224 colour photograph.
"""

# %% arrays
chance = np.random.default_rng(0)
sizes = {"digit": 784, "photo": 3 * 224 * 224}
arrays = {name: chance.random((1, size), dtype="float32") for name, size in sizes.items()}
print(f"difference from eager: {server.compare('mean', Mean().eval(), {'x': arrays['photo']}):.1e}")

# %% wire tags=["nbval-check-output"]
import tritonclient.http as triton_http

for binary in [True, False]:
    x = triton_http.InferInput("x", arrays["photo"].shape, "FP32")
    x.set_data_from_numpy(arrays["photo"], binary_data=binary)
    body, _ = triton_http.InferenceServerClient.generate_request_body([x])
    print(f"binary_data={binary}: {len(body) / 1e6:.1f} MB")

# %% protocols-text [markdown]
"""
**Predict.** For the photograph, which gap is larger: gRPC against binary HTTP, or binary HTTP
against JSON? The times include encoding in the client and decoding in the server.
"""

# %% protocols
latency = pd.DataFrame(index=["grpc", "http", "json"], columns=list(arrays), dtype=float)
for name, count in {"digit": 30 if QUICK else 500, "photo": 5 if QUICK else 30}.items():
    requests = [{"x": arrays[name]}] * count
    for protocol in latency.index:
        results = run_load(
            server.endpoint("mean", protocol), requests, concurrency=1, warmup=requests[:3]
        )
        latency.loc[protocol, name] = 1000 * summarize(results).latency_p50
plots.panels(latency, "p50_ms")

# %% slow-text [markdown]
"""
The two binary forms move the same bytes. JSON must print every number and parse it again, and that
work grows with the tensor. Judge each gap against your model's own time: a fraction of a
millisecond is nothing beside a model that takes 20 ms.

These times are over loopback, within one machine. On a real network, the larger body costs more
again.

## "Deadline Exceeded", two ways

A *deadline* is how long a client will wait. By default a gRPC call has none, so a stuck server
holds its callers for ever. Always set one.

To miss one, we need a slow model. Triton's Python backend runs a `model.py` with an `execute`
method, and ours sleeps for 0.8 s before it averages.
"""

# %% slow-folder
(models / "slow/1").mkdir(parents=True, exist_ok=True)

# %% slow
# %%writefile "{models}/slow/1/model.py"
import time

import triton_python_backend_utils as triton


class TritonPythonModel:
    def execute(self, requests: list) -> list:
        time.sleep(0.8)
        arrays = [triton.get_input_tensor_by_name(each, "x").as_numpy() for each in requests]
        means = [triton.Tensor("scores", array.mean(axis=1, keepdims=True)) for array in arrays]
        return [triton.InferenceResponse([mean]) for mean in means]


# %% delayed-text [markdown]
"""
The second way needs no slow model. We give `mean` a batching delay of 0.8 s, and call both models
with a deadline of 0.4 s.
"""


# %% deploy
def deploy(name: str, config: str) -> None:
    write_config(models / name, config)
    server.load(name)


python, onnx = 'backend: "python"' + tensors, 'backend: "onnxruntime"' + tensors
deploy("slow", python)
deploy("mean", onnx + "dynamic_batching { max_queue_delay_microseconds: 800000 }")

# %% client
import tritonclient.grpc as triton

client = triton.InferenceServerClient(server.grpc_address)
x = triton.InferInput("x", [1, 784], "FP32").set_data_from_numpy(arrays["digit"])

# %% deadline
for model in ["slow", "mean"]:
    try:
        client.infer(model, [x], client_timeout=0.4)
    except triton.InferenceServerException as error:
        print(f"{model}: {error}")

# %% split-text [markdown]
"""
The two errors are identical, so the client cannot tell you which cause you have. The server can.
We make one more call to each model, with time to finish, and read where that time went.
"""

# %% patient
for model in ["slow", "mean"]:
    client.infer(model, [x], client_timeout=30)

# %% split
split = {}
for model in ["slow", "mean"]:
    stats = client.get_inference_statistics(model).model_stats[0].inference_stats
    stages = {"queue_ms": stats.queue, "model_ms": stats.compute_infer}
    split[model] = {name: stage.ns / stage.count / 1e6 for name, stage in stages.items()}
pd.DataFrame(split).T.round()

# %% remedies-text [markdown]
"""
One spends its time in the model, and the other in the queue.

**Predict.** Here are two popular remedies, tried on `slow`. One is *keepalive*, which makes the
client ping the server. The other is the argument called `timeout`. Does either save the call?
"""


# %% attempt
def attempt(client: triton.InferenceServerClient, model: str, **options: float) -> str:
    try:
        client.infer(model, [x], **options)
    except triton.InferenceServerException as error:
        return error.status()
    return "answered"


# %% remedies tags=["nbval-check-output"]
keepalive = triton.KeepAliveOptions(keepalive_time_ms=300_000, keepalive_timeout_ms=20_000)
with triton.InferenceServerClient(server.grpc_address, keepalive_options=keepalive) as pinging:
    print("keepalive:", attempt(pinging, "slow", client_timeout=0.4))
print("timeout:  ", attempt(client, "slow", client_timeout=0.4, timeout=30_000_000))

# %% cure-text [markdown]
"""
Keepalive finds dead connections, and leaves the deadline alone. `timeout` is a limit on queueing,
in **microseconds**. It can only shorten a limit that the server's config already has, and only
with `allow_timeout_override`. The deadline is `client_timeout`, in **seconds**.

The cures follow from the causes. A slow model needs a longer deadline, or to be made faster. A
queue needs a shorter delay, or more capacity.
"""

# %% cure
deploy("mean", onnx + "dynamic_batching {}")
server.compare("slow", Mean().eval(), {"x": arrays["digit"]})
print("slow, longer deadline:", attempt(client, "slow", client_timeout=30))
print("mean, no delay:       ", attempt(client, "mean", client_timeout=0.4))

# %% abandoned-text [markdown]
"""
### When the client gives up, does the server?

**Predict.** Four callers each wait 0.2 s for `slow`, and give up. Then a patient one calls. How many
times does the model run?
"""

# %% abandoned
with server.count_batches("slow") as executions:
    print({attempt(client, "slow", client_timeout=0.2) for _ in range(4)})
    print(attempt(client, "slow", client_timeout=30))
print("executions:", executions.total())

# %% queue-text [markdown]
"""
Only one execution was needed. Any others were for callers who had already left, and the patient caller
queued behind them. Under overload this feeds on itself, and retries make it worse.

So let the server refuse. A *queue policy* in the dynamic batcher drops a request that has waited too
long, and `max_queue_size` turns one away at once when the queue is full. Here six requests arrive
together at a model that takes them one at a time.
"""

# %% queue
policy = "default_queue_policy { default_timeout_microseconds: 300000 max_queue_size: 3 }"
deploy("slow", python.replace("size: 8", "size: 1") + f"dynamic_batching {{ {policy} }}")
results = run_load(server.endpoint("slow"), [{"x": arrays["digit"]}] * 6, concurrency=6)
outcome = results.error.str.split("] ").str[-1].replace("", "answered")
results.latency.groupby(outcome).agg(["count", "max"]).round(2)

# %% async-text [markdown]
"""
A refusal has the status `UNAVAILABLE`, so a caller can tell it from its own deadline, and try
another server. It may come later than the timeout says. With a queue policy, Triton 2.51 can take
up to half a second to look at the queue again while the model is busy, so measure the throughput
after you add one.

## Many calls at once

A web application must not block while it waits. `tritonclient.grpc.aio` has the same methods, to be
awaited. Keep one client, and share it. Calls that are in flight together can also be batched.
"""

# %% async
import asyncio

import tritonclient.grpc.aio as triton_aio

async with triton_aio.InferenceServerClient(server.grpc_address) as shared:
    with server.count_batches("mean") as executions:
        calls = [shared.infer("mean", [x], client_timeout=30) for _ in range(32)]
        replies = await asyncio.gather(*calls)
print(f"{len(replies)} replies from {executions.total()} executions")

# %% async-deadline
async with triton_aio.InferenceServerClient(server.grpc_address) as shared:
    call = shared.infer("slow", [x], client_timeout=0.2)
    print(*await asyncio.gather(call, return_exceptions=True))

# %% stub-text [markdown]
"""
An asynchronous call frees the caller while it waits. It does not move the deadline.

Under the client lies a *stub*, generated from Triton's protocol definition. Go, Java and the other
gRPC languages generate the same one, so this is what a call looks like in those. You fill in the
message and decode the bytes yourself. Beware: here gRPC's own `timeout` is the deadline, in seconds.
"""

# %% stub-request
from tritonclient.grpc import service_pb2, service_pb2_grpc

request = service_pb2.ModelInferRequest(model_name="mean")
request.inputs.add(name="x", datatype="FP32", shape=[1, 4])
request.raw_input_contents.append(np.array([1, 2, 3, 6], dtype="float32").tobytes())

# %% stub tags=["nbval-check-output"]
import grpc

async with grpc.aio.insecure_channel(server.grpc_address) as channel:
    reply = await service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelInfer(request, timeout=30)
np.frombuffer(reply.raw_output_contents[0], dtype="float32")

# %% balance-text [markdown]
"""
### Two servers

gRPC keeps one connection open and sends everything down it. That matters as soon as one name
stands for several servers, as it does in Kubernetes. A *channel* is a gRPC client's link to its
servers. We start a second Triton, and give one channel both addresses.

**Predict.** `pick_first` is the default load-balancing policy. How does it share out 100 calls?
"""

# %% balance
second = start_triton(command, name="second Triton", quiet=True)
addresses = f"ipv4:{server.grpc_address},{second.grpc_address}"
for policy in ["pick_first", "round_robin"]:
    with grpc.insecure_channel(addresses, [("grpc.lb_policy_name", policy)]) as channel:
        stub = service_pb2_grpc.GRPCInferenceServiceStub(channel)
        with server.count_batches("mean") as ours, second.count_batches("mean") as theirs:
            for _ in range(100):
                stub.ModelInfer(request, timeout=30)
    print(f"{policy}: {ours.total()} and {theirs.total()}")
second.stop()

# %% int8-text [markdown]
"""
`pick_first` sends every call to one server, and `round_robin` takes the servers in turn.
`tritonclient` takes the same options, as `channel_args`.

## Make the model faster: INT8

Chapter 05 *quantised* a language model. Here we store a classifier's numbers in 8 bits in place
of 32. That leaves a quarter of the bytes to fetch, and cheaper arithmetic. But 8 bits hold only 256
values, so each tensor needs a scale. To choose the scales, the tool runs the model on sample inputs
and watches their range. This is *calibration*.

We train a larger digit classifier, and quantise it twice with ONNX Runtime. One copy is calibrated
on real training pictures. The other gets a common slip: pixels from 0 to 255, where the model takes
0 to 1.
"""

# %% fp32
train, test = examples.digits()
classifier = examples.digit_classifier(hidden=[2048, 2048], epochs=1 if QUICK else 3)
export_onnx(classifier, {"pixels": test.pixels}, models / "fp32/1/model.onnx")

# %% reader
from onnxruntime import quantization


class Samples(quantization.CalibrationDataReader):
    def __init__(self, pixels: np.ndarray) -> None:
        self.batches = ({"pixels": batch} for batch in np.split(pixels, 4))

    def get_next(self) -> dict | None:
        return next(self.batches, None)


# %% quantise
quantization.quant_pre_process(
    models / "fp32/1/model.onnx", models / "prepared.onnx", skip_optimization=True
)
options = {"ActivationSymmetric": True, "QuantizeBias": False}
for name, pixels in {"int8": train.pixels[:200], "int8_slip": 255 * train.pixels[:200]}.items():
    (models / name / "1").mkdir(parents=True, exist_ok=True)
    path = models / name / "1/model.onnx"
    quantization.quantize_static(
        models / "prepared.onnx", path, Samples(pixels), extra_options=options
    )

# %% report-text [markdown]
"""
The two options keep the file readable by TensorRT, which we come to next.

A quantised model is meant to differ a little from the eager one, so we compare decisions and not
scores: how often it picks the same digit, and how often the right one.

**Predict.** Does the slip show in the speed, in the accuracy, or as an error?
"""


# %% report
def report(name: str, backend: str = "onnxruntime") -> dict:
    deploy(name, f'backend: "{backend}" max_batch_size: 512 instance_group [ {{ count: 1 }} ]')
    answers = server.infer(name, {"pixels": test.pixels})["scores"].argmax(axis=1)
    requests = [{"pixels": test.pixels[:32]}] * (20 if QUICK else 300)
    summary = summarize(
        run_load(server.endpoint(name), requests, concurrency=1, warmup=requests[:10])
    )
    return {
        "file_mb": next((models / name / "1").glob("model.*")).stat().st_size / 1e6,
        "p50_ms": 1000 * summary.latency_p50,
        "same_as_eager": (
            answers == classifier(torch.tensor(test.pixels)).argmax(dim=1).numpy()
        ).mean(),
        "accuracy": (answers == test.labels).mean(),
    }


# %% int8
pd.DataFrame({name: report(name) for name in ["fp32", "int8", "int8_slip"]}).T.round(3)

# %% tensorrt-text [markdown]
"""
Read speed and accuracy together. Triton loads a badly calibrated model without complaint, and it
runs as fast as a good one. With 360 test pictures, one picture is 0.003 of accuracy, so a gap of
that order means little. The gain in speed depends on the processor's 8-bit instructions.

## TensorRT, on a GPU

TensorRT compiles a model into an *engine* for one kind of GPU and one TensorRT version. Precision is
chosen then, and no line in `config.pbtxt` can change it later. So we build with `trtexec` in the
server's own container, once in FP16 and once from the INT8 file. Triton's `tensorrt` backend, also
called the platform `tensorrt_plan`, only loads the result. We have not run this cell ourselves.
"""

# %% tensorrt
from servinglab import needs_container, run_in_container

if needs_container():
    shapes = "--minShapes=pixels:1x784 --optShapes=pixels:32x784 --maxShapes=pixels:512x784"
    for name, source, flags in [
        ("trt_fp16", "fp32", "--fp16"),
        ("trt_int8", "int8", "--fp16 --int8"),
    ]:
        (models / name / "1").mkdir(parents=True, exist_ok=True)
        files = f"--onnx={source}/1/model.onnx --saveEngine={name}/1/model.plan"
        run_in_container(f"/usr/src/tensorrt/bin/trtexec {files} {shapes} {flags}", models)
        print(name, pd.Series(report(name, "tensorrt")).round(3).to_dict())

# %% optimization-text [markdown]
"""
Many tutorials show an `optimization` block with fields that do not exist. The schema settles it,
and needs no GPU.
"""

# %% optimization
from servinglab import BadInputError, check_config

try:
    check_config("optimization { input_parallelism: 4 }")
except BadInputError as error:
    print(error)

# %% optimization-fields tags=["nbval-check-output"]
print(*check_config("").optimization.DESCRIPTOR.fields_by_name, sep="\n")

# %% stop
client.close()
server.stop()

# %% takeaways [markdown]
"""
Two of those are worth knowing. `cuda` can record a TensorRT engine's work as CUDA graphs, and
`execution_accelerators` lets the ONNX Runtime backend hand parts of a model to TensorRT as it loads.

## Takeaways

- Send tensors as bytes. gRPC and binary HTTP both do; JSON is for small tensors and for debugging.
- Give every call a `client_timeout`. When it is missed, ask the server whether the time went to the
  queue or to the model.
- A deadline protects the client. A queue policy protects the server.
- Calibrate INT8 on real inputs, and measure accuracy whenever you measure speed.

The lesson's folder, normally `models_14`, can be deleted. In the lab you write the clients, and
protect an overloaded server.
"""
