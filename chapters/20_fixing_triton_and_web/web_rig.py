"""Calling a learner's FastAPI app from a page of another origin, or running their client."""

import base64
import html
import json
from string import Template

import httpx

from servinglab.display import Output, card, show
from servinglab.drills import stage
from servinglab.drills.case import Failed, Unmet
from servinglab.errors import ServerError
from servinglab.i18n import _
from servinglab.paths import write_whole
from servinglab.servers.web import WebServer, start_uvicorn

from . import browser

# These are only sent as `Origin` headers. Any site can send `null`, from a sandboxed frame.
STRANGERS = ("https://stranger.example", "null")
ANSWERED = "score: 42"
PAGE = Template("""<!doctype html><title>Scores</title><link rel="icon" href="data:,">
<body style="font:18px sans-serif"><h3>Scores</h3><p id="result">...</p>
<script>
fetch($url, {method: "POST", headers: $headers, credentials: $credentials, body: '{"text": "hi"}'})
  .then(reply => reply.json())
  .then(body => "score: " + body.score, String)
  .then(text => { result.textContent = text; console.log(text); });
</script>""")
PAGES = """
from starlette.staticfiles import StaticFiles
app = StaticFiles(directory=__file__.removesuffix(".py"), html=True)
"""
ORDERS = """
from fastapi import FastAPI
from pydantic import BaseModel

app = FastAPI()
accepted = []

class Order(BaseModel):
    item: str
    quantity: int

@app.post("/orders")
def order(order: Order):
    accepted.append(order)
    return order

@app.get("/orders")
def orders():
    return accepted
"""


def page_gets_its_score(config: str, *, logged_in: bool) -> None:
    """The page's request must get through the browser, and a stranger's page must not."""
    origin = _helper("pages", PAGES).url
    api = _serve("api", config, {"PAGE_ORIGIN": origin})
    stage.keep("api", api)  # for the learner's own browser.
    url = f"{api.url}/score"
    headers = {"Content-Type": "application/json"}
    headers |= {"Authorization": "Bearer drill"} if logged_in else {}
    credentials = "include" if logged_in else "omit"
    values = {"url": url, "headers": headers, "credentials": credentials}
    page = PAGE.substitute({name: json.dumps(value) for name, value in values.items()})
    write_whole(stage.folder() / "pages/index.html", page)
    visit = browser.visit(origin)
    show(lambda: _what_the_page_shows(origin, visit))
    console = visit.console if visit else [_as_a_browser(url, origin, headers, logged_in)]
    if ANSWERED not in console:
        served = api.log(r"/score|Error")
        raise Failed("\n".join(["Server:", served, "Browser:" if visit else "Client:", *console]))
    for stranger in (*STRANGERS, api.url, f"{origin}.stranger.example"):
        if _preflight(url, stranger, headers).headers.get("access-control-allow-origin"):
            raise _let_in(stranger)


def order_is_accepted(config: str, *, item: str, quantity: int) -> None:
    """The script must place exactly this order, once."""
    url = f"{_helper('orders', ORDERS).url}/orders"
    before = len(httpx.get(url, trust_env=False).json())
    stage.run_script("client.py", config, {"ORDERS_URL": url})
    accepted = httpx.get(url, trust_env=False).json()[before:]
    if accepted != [{"item": item, "quantity": quantity}]:
        raise Unmet(lambda: _("The service accepted these orders: {orders}", orders=accepted[:5]))


def _let_in(origin: str) -> Unmet:
    return Unmet(lambda: _("The page works, but so would a page from `{origin}`.", origin=origin))


def _helper(name: str, source: str) -> WebServer:
    def start() -> WebServer:
        (stage.folder() / "pages").mkdir(exist_ok=True)
        return _serve(name, source, {})

    return stage.shared(name, start)


def _serve(name: str, source: str, variables: dict[str, str]) -> WebServer:
    write_whole(stage.folder() / f"{name}.py", source)
    command = ["uvicorn", f"{name}:app", "--app-dir", str(stage.folder())]
    # Python would take an edit of the same length, within a second, for the file that it cached.
    variables = variables | {"PYTHONDONTWRITEBYTECODE": "1"}
    try:
        return start_uvicorn(command, env=variables, name=f"{name} drill", quiet=True)
    except ServerError as error:
        raise Failed(error.log) from None


def _preflight(url: str, origin: str, headers: dict[str, str]) -> httpx.Response:
    asking = {
        "Origin": origin,
        "Access-Control-Request-Method": "POST",
        "Access-Control-Request-Headers": ",".join(headers).lower(),
    }
    return httpx.options(url, headers=asking, trust_env=False)


def _as_a_browser(url: str, origin: str, headers: dict[str, str], logged_in: bool) -> str:
    """For a machine with no browser: the same two requests, judged by a browser's rules."""
    wanted = {"Access-Control-Allow-Origin": [origin] if logged_in else [origin, "*"]}
    wanted |= {"Access-Control-Allow-Credentials": ["true"]} if logged_in else {}
    reply = _preflight(url, origin, headers)
    for sent in ("OPTIONS", "POST"):
        for name, allowed in wanted.items():
            if (value := reply.headers.get(name)) not in allowed:
                return f"{sent} would be blocked by CORS policy: {name} is {value or 'missing'}"
        if sent == "OPTIONS":
            if reply.is_error:
                return f"OPTIONS would be blocked by CORS policy: {reply.text}"
            everything = headers | {"Origin": origin}
            reply = httpx.post(url, json={"text": "hi"}, headers=everything, trust_env=False)
    return f"score: {reply.json().get('score')}" if reply.is_success else reply.text


def _what_the_page_shows(origin: str, visit: browser.Visit | None) -> Output:
    if not (visit and visit.screenshot):
        text = _(
            "No Chromium was found, so Python applies a browser's rules. To see the real thing, "
            "open {url} in a browser on this machine, and press F12.",
            url=origin,
        )
        return card(text, tone="idle")
    alt = _("The page at {url} in Chromium. It says: {text}", url=origin, text=visit.console[-1])
    png = base64.b64encode(visit.screenshot).decode()
    style = "max-width:100%;border:1px solid #888"
    tag = f'<img src="data:image/png;base64,{png}" alt="{html.escape(alt)}" style="{style}">'
    caption = card(_("Chromium opened {url}", url=origin), tone="idle").data["text/html"]
    data = {"image/png": png, "text/html": caption + tag, "text/plain": alt}
    return Output(data, {"image/png": {"alt": alt, "width": browser.WINDOW[0]}})
