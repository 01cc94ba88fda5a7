"""Starting Uvicorn, Streamlit and Prometheus, and the words of the page."""

import json
import re
from string import Formatter

import pytest

from network import run_isolated
from servinglab import BadInputError, ServerError, start_prometheus, start_streamlit, start_uvicorn
from servinglab.servers.web import PAGE_FOLDER


def test_they_bind_and_contact_only_loopback(tmp_path):
    report = json.loads(run_isolated("web_servers.py", cwd=tmp_path).splitlines()[-1])
    assert report == {"bound": ["127.0.0.1"] * 3, "stranger": 403, "outside": 0}


@pytest.mark.parametrize(
    ("start", "command", "cause"),
    [
        (start_uvicorn, "uvicorn a:app --host=0.0.0.0", "127.0.0.1 only"),
        (start_uvicorn, "uvicorn a:app --port 0", "A port is"),
        (start_uvicorn, "gunicorn a:app", "must begin"),
        (start_streamlit, "streamlit run missing.py", "no file"),
        (start_streamlit, f"streamlit run '{__file__}' --server.address ::", "127.0.0.1 only"),
        (start_prometheus, "prometheus", "must begin"),
        (
            start_prometheus,
            f"prometheus --config.file '{__file__}' --web.listen-address :1",
            "only",
        ),
    ],
    ids=range(7),
)
def test_a_bad_command_is_refused(start, command, cause):
    with pytest.raises(BadInputError, match=cause):
        start(command)


def test_an_application_that_cannot_be_imported_is_named():
    with pytest.raises(ServerError, match="no_such_module"):
        start_uvicorn("uvicorn no_such_module:app")


def test_the_page_has_every_sentence_in_every_language():
    def shape(texts):
        if isinstance(texts, str):
            return {field for _text, field, *_rest in Formatter().parse(texts) if field}
        return {key: shape(value) for key, value in texts.items()}

    en, ko, id_ = (json.loads((PAGE_FOLDER / f"{c}.json").read_bytes()) for c in ("en", "ko", "id"))
    assert shape(en) == shape(ko) == shape(id_)
    source = "".join(path.read_text() for path in PAGE_FOLDER.parent.glob("api/*.py"))
    assert set(re.findall(r'Failure\(\s*\w+,\s*"(\w+)"', source)) - set(en) <= {"bad_request"}
