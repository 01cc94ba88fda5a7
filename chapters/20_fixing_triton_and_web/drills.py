"""The Triton drills of chapter 20."""

from functools import partial

from servinglab.drills.case import Case
from servinglab.drills.rigs import triton as rig
from servinglab.i18n import _

CASES = [
    Case(
        name="fraud-score",
        cause="config-parse-error",
        ticket=lambda: _(
            "After a small edit to its config, the fraud score no longer loads. It must score "
            "batches of eight."
        ),
        hints=lambda: [
            _("The numbers before the message are a line and a column."),
            _("Triton's schema is strict. Compare each field's name with chapter 12's."),
            _("The field is `data_type`, with an underscore."),
        ],
        broken="""
            backend: "onnxruntime"
            max_batch_size: 8
            input [ { name: "features", datatype: TYPE_FP32, dims: [ 4 ] } ]
            output [ { name: "scores", data_type: TYPE_FP32, dims: [ 3 ] } ]
            """,
        fix={"datatype": "data_type"},
        attempt=rig.config_loads,
    ),
    Case(
        name="churn-score",
        cause="model-file-unreadable",
        ticket=lambda: _(
            "This script publishes the churn model from `build/`, where training leaves its "
            "exports. Triton's config names the `onnxruntime` backend, and the model does not load."
        ),
        hints=lambda: [
            _("The config was accepted. Which file could not be parsed?"),
            _("A file's name does not change its format. Try to open it outside Triton."),
            _("Copy `build/model.onnx`, not `build/model.pt`."),
        ],
        broken="""
            import os
            import shutil

            os.makedirs("models/scorer/1")
            shutil.copy("build/model.pt", "models/scorer/1/model.onnx")
            """,
        fix={"build/model.pt": "build/model.onnx"},
        attempt=rig.published_model_loads,
    ),
    Case(
        name="dashboard",
        cause="server-unreachable",
        ticket=lambda: _(
            "The dashboard says that Triton is down, but `curl` says that it is ready. Its "
            "environment has `TRITON_HTTP` and `TRITON_GRPC`. It must get two rows scored."
        ),
        hints=lambda: [
            _("Something accepted the connection, and did not understand it. What was it?"),
            _("Triton has one port for HTTP and another for gRPC."),
            _("Connect to `TRITON_GRPC`. Then make the rows `float32`, as the next error asks."),
        ],
        broken="""
            import os
            import numpy as np
            import tritonclient.grpc as triton

            client = triton.InferenceServerClient(os.environ["TRITON_HTTP"])
            client.is_server_ready(client_timeout=30)
            rows = np.ones((2, 4))
            features = triton.InferInput("features", rows.shape, "FP32").set_data_from_numpy(rows)
            print(client.infer("scorer", [features]).as_numpy("scores"))
            """,
        fix={"TRITON_HTTP": "TRITON_GRPC", "(2, 4))": '(2, 4)).astype("float32")'},
        attempt=partial(rig.client_is_answered, rows=2),
    ),
    Case(
        name="photo-tagger",
        cause="cuda-out-of-memory",
        needs="container",
        ticket=lambda: _(
            "The photo tagger passes every test, and fails when 256 users arrive together. All of "
            "them must be answered."
        ),
        hints=lambda: [
            _("How much did it try to allocate? One row needs about 1 GiB."),
            _("Triton gathers waiting requests into one batch, up to a limit that you set."),
            _("Lower `max_batch_size` to 2. The other requests then wait in the queue."),
        ],
        broken="""
            backend: "pytorch"
            max_batch_size: 256
            input [ { name: "features", data_type: TYPE_FP32, dims: [ 4 ] } ]
            output [ { name: "scores", data_type: TYPE_FP32, dims: [ 3 ] } ]
            instance_group [ { count: 1, kind: KIND_GPU, gpus: [ 0 ] } ]
            dynamic_batching { max_queue_delay_microseconds: 3000000 }
            """,
        fix={"max_batch_size: 256": "max_batch_size: 2"},
        attempt=rig.crowd_is_answered,
        example="""
            tritonclient.utils.InferenceServerException: [500] PyTorch execute failure: The following operation failed in the TorchScript interpreter.
            RuntimeError: CUDA out of memory. Tried to allocate 128.00 GiB. GPU 0 has a total capacity of 23.55 GiB of which 22.90 GiB is free.
            """,  # noqa: E501
    ),
    Case(
        name="credit-score",
        cause="no-model-version",
        ticket=lambda: _(
            "This script publishes the credit model. The file is good and so is the config, but "
            "Triton does not load it."
        ),
        hints=lambda: [
            _("Triton found the model's folder. What did it not find inside?"),
            _("A version is a folder whose name is a number and nothing else."),
            _("Name the folder `1`, in both lines."),
        ],
        broken="""
            import os
            import shutil

            os.makedirs("models/scorer/v1")
            shutil.copy("build/model.onnx", "models/scorer/v1/model.onnx")
            """,
        fix={"/v1": "/1"},
        attempt=rig.published_model_loads,
    ),
    Case(
        name="risk-score",
        cause="shape-mismatch",
        ticket=lambda: _(
            "The risk model's config was written from the shapes that the ONNX file reports. It "
            "does not load. It must score batches of eight."
        ),
        hints=lambda: [
            _("Count the axes of the two shapes in the message."),
            _("With `max_batch_size` above 0, Triton adds the batch axis itself."),
            _("Leave the leading `-1` out of both `dims`."),
        ],
        broken="""
            backend: "onnxruntime"
            max_batch_size: 8
            input [ { name: "features", data_type: TYPE_FP32, dims: [ -1, 4 ] } ]
            output [ { name: "scores", data_type: TYPE_FP32, dims: [ -1, 3 ] } ]
            """,
        fix={"-1, ": ""},
        attempt=rig.config_loads,
    ),
    Case(
        name="backfill",
        cause="tensor-name-mismatch",
        ticket=lambda: _(
            "The backfill job must get each of its 20 rows scored once. The server belongs to "
            "another team, so you can change only the client."
        ),
        hints=lambda: [
            _("Print `client.get_model_config`. A failed check shows what was printed."),
            _("Two things differ: a name, and how many rows one request may carry."),
            _("Call the input `features`, and send at most eight rows at a time."),
        ],
        broken="""
            import os
            import numpy as np
            import tritonclient.grpc as triton

            client = triton.InferenceServerClient(os.environ["TRITON_GRPC"])
            table = np.ones((20, 4), "float32")
            for rows in [table]:
                features = triton.InferInput("input__0", rows.shape, "FP32")
                features.set_data_from_numpy(rows)
                print(client.infer("scorer", [features]).as_numpy("scores"))
            """,
        fix={"input__0": "features", "[table]": "np.array_split(table, 3)"},
        attempt=partial(rig.client_is_answered, rows=20),
    ),
]
