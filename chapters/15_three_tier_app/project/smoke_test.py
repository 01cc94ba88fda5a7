"""Checks the page, the login, a model and the history: smoke_test.py [URL]

It logs in with APP_USER and APP_PASSWORD.
"""

import os
import sys
from urllib.parse import urlsplit

from http_calls import URL, call, when_ready

if not {"APP_USER", "APP_PASSWORD"} <= set(os.environ):
    sys.exit("Set APP_USER and APP_PASSWORD. README.md says how to add a user.")
login = {"name": os.environ["APP_USER"], "password": os.environ["APP_PASSWORD"]}
token = when_ready("/login", login)["token"]
reply = when_ready("/classify/text", {"text": "What a lovely cup."}, token=token)
assert reply["answer"] == "positive", reply
assert "positive" in str(call("/history", token=token)), "The answer is not in the history."
api = urlsplit(URL)
assert b"Streamlit" in when_ready("/", root=f"http://{api.hostname}:{(api.port or 80) + 1}")
print("ok: the page, the login, the model and the history")
