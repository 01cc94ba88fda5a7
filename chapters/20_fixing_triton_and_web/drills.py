"""Drills in which a Triton model, a web API or a client of either is broken."""

from functools import partial

from servinglab.drills.case import Case
from servinglab.i18n import _

from . import triton_rig, web_rig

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
        attempt=triton_rig.config_loads,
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
        attempt=triton_rig.published_model_loads,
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
        attempt=partial(triton_rig.client_is_answered, rows=2),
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
        attempt=triton_rig.crowd_is_answered,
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
        attempt=triton_rig.published_model_loads,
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
        attempt=triton_rig.config_loads,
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
        attempt=partial(triton_rig.client_is_answered, rows=20),
    ),
    Case(
        name="score-page",
        cause="cors-blocked",
        ticket=lambda: _(
            "The new web page gets no score, although the same request works from `curl`. The "
            "page's address is in `PAGE_ORIGIN`. Let that page in, and no other."
        ),
        hints=lambda: [
            _("The server never saw a POST. What did the browser send in its place?"),
            _("The page and the API have different ports, so the browser asks the API first."),
            _("List the page's origin in `allow_origins`."),
        ],
        broken="""
            import os
            from fastapi import FastAPI
            from fastapi.middleware.cors import CORSMiddleware

            app = FastAPI()
            app.add_middleware(CORSMiddleware, allow_origins=[], allow_methods=["POST"])


            @app.post("/score")
            def score(body: dict) -> dict:
                return {"score": 42}
            """,
        fix={"allow_origins=[]": 'allow_origins=[os.environ["PAGE_ORIGIN"]]'},
        attempt=partial(web_rig.page_gets_its_score, logged_in=False),
    ),
    Case(
        name="order-form",
        cause="request-validation-422",
        ticket=lambda: _("The order form must order two lamps, once. Mend the client."),
        hints=lambda: [
            _("In the reply's body, `loc` says where the fault is, and `msg` what it is."),
            _("In httpx and requests, `data=` sends a form. This route reads JSON."),
            _("Use `json=`, and call the number `quantity`."),
        ],
        broken="""
            import os
            import httpx

            reply = httpx.post(os.environ["ORDERS_URL"], data={"item": "lamp", "count": 2})
            print(reply.text)
            reply.raise_for_status()
            """,
        fix={"data=": "json=", '"count"': '"quantity"'},
        attempt=partial(web_rig.order_is_accepted, item="lamp", quantity=2),
    ),
    Case(
        name="account-page",
        cause="cors-blocked",
        ticket=lambda: _(
            "The account page broke when it began to send cookies and an `Authorization` header. "
            "Its address is in `PAGE_ORIGIN`. Let that page in, and no other."
        ),
        hints=lambda: [
            _("The browser names one rule at a time. Mend that one, and read the next."),
            _("With cookies, `*` is not accepted, and the API must allow credentials."),
            _("Name the origin, set `allow_credentials`, and list the header in `allow_headers`."),
        ],
        broken="""
            import os
            from fastapi import FastAPI
            from fastapi.middleware.cors import CORSMiddleware

            app = FastAPI()
            app.add_middleware(
                CORSMiddleware,
                allow_origins=["*"],
                allow_methods=["POST"],
            )


            @app.post("/score")
            def score(body: dict) -> dict:
                return {"score": 42}
            """,
        fix={
            '["*"],': '[os.environ["PAGE_ORIGIN"]],\n    allow_credentials=True,\n'
            '    allow_headers=["Authorization"],'
        },
        attempt=partial(web_rig.page_gets_its_score, logged_in=True),
    ),
]
