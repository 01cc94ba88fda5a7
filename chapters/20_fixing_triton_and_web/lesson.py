# %% intro [markdown]
"""
# Why will it not load, or not answer?

To a user, every fault looks the same: no answer. But the request stopped at one particular gate,
and each gate refuses in its own words. You will be able to:

- find out why Triton did not load a model, and test the file without Triton;
- tell a client that cannot connect from one that sends the wrong tensors;
- see a browser block a request that works from `curl`, and let the right page in.

Allow 35 minutes.
"""

# %% picture
from servinglab import diagnose_log, drills, plots

plots.request_path_diagram()

# %% parameters tags=["parameters"]
GPU_BATCH = 2

# %% config-text [markdown]
"""
## It will not load

Work from the right of that picture, because nothing else matters until the model is loaded. A
client is told only that the model is unknown or not ready. The reason is in the **server's** log:
search it for the model's name, with `docker logs` if Triton runs in a container.

As in chapter 18, a drill shows a ticket and a log, `hint()` helps in steps, and `check` runs your
config for real.
"""

# %% config
fraud_score = drills.start("fraud-score")

# %% config-show tags=["nbval-check-output"]
print(fraud_score.config)

# %% config-read [markdown]
"""
The two numbers in the message are a line and a column. Every input and output needs a `name`, a
`data_type` and `dims`, spelt exactly so. `check_config`, from chapter 14, finds such mistakes with
no server at all.
"""

# %% config-fix
fraud_score.check(fraud_score.config.replace("datatype", "data_type"))

# %% file-text [markdown]
"""
The next message also says that parsing failed.

**Predict.** Is the config at fault again?
"""

# %% file
churn_score = drills.start("churn-score")

# %% outside-text [markdown]
"""
No. This time the *backend* is speaking, about `model.onnx`. When a model's file is in doubt, take
Triton out of the question and open the file yourself.
"""

# %% outside tags=["nbval-check-output"]
import zipfile

file = churn_score.folder / "models/scorer/1/model.onnx"
file.read_bytes()[:2], zipfile.is_zipfile(file)

# %% torch-text [markdown]
"""
An ONNX file is not a zip archive, but PyTorch's files are. If `torch.jit.load` opens this one, it is
TorchScript under the wrong name. For a real ONNX file, `onnxruntime.InferenceSession` is the same
test.
"""

# %% torch
import warnings

import torch

with warnings.catch_warnings(action="ignore"):
    print(torch.jit.load(file).code)

# %% file-fix
churn_score.check(churn_score.config.replace("build/model.pt", "build/model.onnx"))

# %% client-text [markdown]
"""
## It will not answer

The model is ready, so the fault lies further to the left.
"""

# %% client
dashboard = drills.start("dashboard")

# %% client-show
print(dashboard.config)

# %% port-text [markdown]
"""
`UNAVAILABLE` sounds like a dead server, but this gRPC client is calling the HTTP port. By default
HTTP is on 8000, gRPC on 8001 and metrics on 8002.

**Predict.** With the right port, does it work? Look at how `rows` is made.
"""

# %% port
config = dashboard.config.replace("TRITON_HTTP", "TRITON_GRPC")
dashboard.check(config)

# %% dtype-text [markdown]
"""
A new error is progress: the connection works, and now the client refuses the tensor. NumPy makes
64-bit numbers unless told otherwise, and the model takes 32. A tensor's name, shape and type must
all match, and `client.get_model_metadata` lists all three.
"""

# %% dtype
dashboard.check(config.replace("np.ones((2, 4))", 'np.ones((2, 4), "float32")'))

# %% gpu-text [markdown]
"""
## It fails when it is busy

A model's working memory grows with its batch. One that passes every test with a single request can
run out when the dynamic batcher hands it a full batch. This drill needs a GPU and Docker; without
them you get an example message.
"""

# %% gpu
photo_tagger = drills.start("photo-tagger")

# %% gpu-read [markdown]
"""
The cure is a smaller `max_batch_size`, at the top level of the config. Other remedies are often
listed beside it. Triton is a separate process, so a remedy works only if it changes the exported file
or the config.

| Remedy | What it really does |
|:-|:-|
| `model.half()` | Halves weights and working memory, if you export again and set the config's types to `TYPE_FP16` |
| `torch.cuda.empty_cache()` | Returns the calling process's unused memory. Live tensors stay, and so does all of Triton's |
| Choosing a device | Moves the model to an emptier card: set `gpus` in its `instance_group` |
| Fewer instances | Saves a batch's working memory for each, and with most backends a copy of the weights |
| `cudnn.benchmark` | Searches for faster kernels, which may need **more** memory |

On a GPU, the next cell mends the drill. It then takes 1 GiB for itself and drops it, and shows the
card's memory in use before and after `empty_cache`.
"""

# %% gpu-fix
from IPython.display import display

from servinglab import needs_container, watch_gpu

if needs_container():
    smaller = photo_tagger.config.replace("size: 256", f"size: {GPU_BATCH}")
    display(photo_tagger.check(smaller))
    leftover = torch.empty(2**30, dtype=torch.uint8, device="cuda")
    del leftover
    with watch_gpu() as recording:
        torch.cuda.empty_cache()
    print(recording.frame.memory_mib)

# %% cors-text [markdown]
"""
## Only the browser is refused

A page's *origin* is its scheme, host and port together. A browser lets a page read replies from
another origin only if that server agrees, through a set of headers called **CORS**. `curl` and
Python apply no such rule, so they cannot show you this failure. The drill opens the page in a real
browser, if Chromium or Chrome is installed.

**Predict.** Will the API's log show the page's POST?
"""

# %% cors
score_page = drills.start("score-page")

# %% cors-read [markdown]
"""
The POST was never sent. The browser first asked for permission with `OPTIONS`, which is called a
*preflight*, and was refused. The page's own code learns only that the fetch failed. The reason is
in the browser's console, which F12 opens.
"""

# %% cors-show
print(score_page.config)

# %% star-text [markdown]
"""
**Predict.** The usual advice is to allow `"*"`. Does the page work then? Does the ticket close?
"""

# %% star
score_page.check(score_page.config.replace("[]", '["*"]'))

# %% origin-text [markdown]
"""
With `"*"`, any site that your users visit can call the API through their browsers, even inside your
network. Name the origins that you mean.
"""

# %% origin
score_page.check(score_page.config.replace("[]", '[os.environ["PAGE_ORIGIN"]]'))

# %% causes tags=["nbval-check-output"]
done = [fraud_score, churn_score, dashboard, score_page]
{diagnose_log(drill.log).causes[0]: drill.fixed for drill in done}

# %% stop
drills.stop()

# %% takeaways [markdown]
"""
*Middleware* is code that runs around every route. `CORSMiddleware` has four main settings:
`allow_origins`, `allow_methods`, `allow_headers`, and `allow_credentials` for cookies. Behind Ray
Serve, add it in the same way to the FastAPI app that you give to `serve.ingress`.

CORS is not a lock, since any program that is not a browser ignores it. For the same reason chapter
15's Streamlit page needs none: its calls to the API are made by Python.

## Takeaways

- Make sure first that the model is loaded. Then let the message tell you which gate refused.
- Why a model did not load is in the server's log. Why a page was blocked is in the browser's.
- Open a doubtful file outside Triton.
- A new error after a change usually means that the change was right.

## From symptom to fix

| Where | The message says | Cause | Fix |
|:-|:-|:-|:-|
| Triton's log | `Error parsing text-format` | A mistake in `config.pbtxt` | Go to that line; run `check_config` |
| Triton's log | `at least one version must be available` | No folder is named by a number | Put the file in `1/` |
| Triton's log | `unable to find backend library` | This build lacks that backend | Check its name, or use the full image |
| Triton's log | `Protobuf parsing failed` | The file is not ONNX, or is cut short | Open it outside Triton; export again |
| Triton's log | `Unsupported model IR version` | The file is newer than the runtime | Export an older version, or upgrade Triton |
| Client | `UNAVAILABLE`, `Connection refused` | Nothing speaks that protocol there | HTTP to 8000, gRPC to 8001 |
| Client | `unknown model` | A wrong name, or the load failed | Read the server's log |
| Client | `unexpected inference input` | A tensor's name differs | Use the metadata's name |
| Client | `unexpected shape` | Often the batch axis | Send it, but leave it out of `dims` |
| Client | `unexpected datatype` | Often 64-bit numbers | Cast with `astype` |
| Client | `batch-size must be <=` | Too many rows in one request | Split it |
| Client | `Deadline Exceeded` | The queue or the model is too slow | Chapter 14 |
| Client | `CUDA out of memory` | The batch is too large | Lower `max_batch_size` |
| FastAPI | `422` | The body does not fit the schema | Read `loc` in the reply |
| FastAPI | `requires "python-multipart"` | Uploads need that package | Install it |
| Browser | `blocked by CORS policy` | The API does not allow that origin | Name it in `allow_origins` |
| Browser | `403` on a Streamlit upload | Its protective cookie did not arrive | Serve page and uploads from one origin |
| Browser | `_stcore/stream` failed | A proxy drops the WebSocket | Pass on the `Upgrade` header |

The lab has five more tickets, and ends with a page that sends cookies.
"""
