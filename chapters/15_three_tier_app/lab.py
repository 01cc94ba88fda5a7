# %% intro [markdown]
"""
# Lab 15: Write the middle tier

Triton is serving `resnet`. Its input `image` is float32, of shape batch × 3 × 224 × 224, and its
output `scores` has 1,000 values a row. You write the five steps around it. Replace each `...`, run
the cell, and run the check below it.

Allow 35 minutes.
"""

# %% imports
import io
import sqlite3

import numpy as np
import tritonclient.grpc.aio as triton
from fastapi import HTTPException
from PIL import Image, ImageOps

from servinglab.checks import three_tier_app as check

# %% parameters tags=["parameters"]
DEADLINE_SECONDS = 1.0

# %% start
server = check.start()

# %% tensor-text [markdown]
"""
## 1. From pixels to a tensor

`square` is an RGB picture of 224 × 224. Scale its values to between 0 and 1, subtract `MEAN`, divide
by `DEVIATION`, and return it as a batch of one, in the shape and type that Triton wants.
"""

# %% tensor
MEAN, DEVIATION = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])


def to_tensor(square: Image.Image) -> np.ndarray:
    # begin answer
    pixels = (np.asarray(square) / 255 - MEAN) / DEVIATION
    return pixels.transpose(2, 0, 1)[None].astype("float32")
    # end answer


# %% tensor-check tags=["check"]
check.tensor(to_tensor, server)

# %% labels-text [markdown]
"""
## 2. From scores to words

`scores` is one row of 1,000 raw scores. Return a dict of the three likeliest labels and their
probabilities, the likeliest first. A probability is `exp(score)`, divided by the sum of that over
all the scores.
"""


# %% labels
def top_three(scores: np.ndarray, labels: list[str]) -> dict[str, float]:
    # begin answer
    weights = np.exp(scores - scores.max())
    probabilities = weights / weights.sum()
    return {labels[i]: float(probabilities[i]) for i in probabilities.argsort()[::-1][:3]}
    # end answer


# %% labels-check tags=["check"]
check.top_three(top_three, server)

# %% upright-text [markdown]
"""
## 3. What the user saw

Return the whole picture in `file` as a viewer shows it: upright, in RGB, and with white behind any
transparent part. `ImageOps.exif_transpose` and `Image.alpha_composite` will help.
"""


# %% upright
def as_seen(file: bytes) -> Image.Image:
    # begin answer
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB")
    # end answer


# %% upright-check tags=["check"]
check.as_seen(as_seen, server)

# %% handler-text [markdown]
"""
## 4. Tell the truth about failure

This is the heart of a route. Call `model` with the ready-made `inputs`, and return Triton's reply.
If it does not answer within `DEADLINE_SECONDS`, raise `HTTPException(504)`. If it cannot be
reached, raise `HTTPException(503)`. As in chapter 14, the error's `status()` tells the two apart.
The check calls your function eight times at once, and Triton must be able to batch those calls.
"""


# %% handler
async def predict(client: triton.InferenceServerClient, model: str, inputs: list) -> object:
    # begin answer
    try:
        return await client.infer(model, inputs, client_timeout=DEADLINE_SECONDS)
    except triton.InferenceServerException as error:
        late = error.status() == "StatusCode.DEADLINE_EXCEEDED"
        raise HTTPException(504 if late else 503) from error
    # end answer


# %% handler-check tags=["check"]
check.handler(predict, server)

# %% history-text [markdown]
"""
## 5. Text stays text

The table is `history (name, input, answer)`. Add one row, and return all of **this user's** inputs
as a list, the oldest first. Users write apostrophes, and some write SQL.

SQL is the database's language. `INSERT INTO pets VALUES (?, ?)` adds a row to a table of pets, and
`SELECT name FROM pets WHERE kind = ? ORDER BY age` reads rows, each as a tuple.
`database.execute(sql, values)` runs either, and fills each `?` in it from `values`. SQLite numbers
the rows in a column called `rowid`.
"""


# %% history
def remember(database: sqlite3.Connection, name: str, text: str, answer: str) -> list[str]:
    # begin answer
    database.execute("INSERT INTO history VALUES (?, ?, ?)", (name, text, answer))
    rows = database.execute("SELECT input FROM history WHERE name = ? ORDER BY rowid", (name,))
    return [row[0] for row in rows]
    # end answer


# %% history-check tags=["check"]
check.history(remember)

# %% end [markdown]
"""
None of these five steps is machine learning, and a mistake in any of them looks like a bad model.
"""

# %% stop
server.stop()
