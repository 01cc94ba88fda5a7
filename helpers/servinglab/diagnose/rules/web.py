"""Browsers, FastAPI, Streamlit, and the clients of any server."""

from functools import partial

from servinglab.diagnose.rule import Rank, Rule, Values
from servinglab.diagnose.rules.ray import NO_HEAD
from servinglab.diagnose.rules.signs import HTTP, RAY_UP, SERVING, VLLM_LOADED
from servinglab.i18n import Later

rule = partial(Rule, family="web")


def _real_port(values: Values) -> Values:
    # A number that follows on the next line can run into the port's.
    return {"port": values["number"]} if 0 < int(values["number"]) < 1 << 16 else {}


_cors = partial(
    rule,
    cause="cors-blocked",
    details=("from origin {origin:word} has been blocked", "Origin {origin:word} is not allowed"),
    why=Later("The browser refused a response because the API does not allow the page's origin."),
    fix=Later(
        "Allow the page's origin on the API, with the request's method and headers. In "
        "FastAPI, add it to `allow_origins` of `CORSMiddleware`."
    ),
    detailed_fixes=(
        Later(
            "Allow `{origin}` on the API, with the request's method and headers. In FastAPI, add "
            "it to `allow_origins` of `CORSMiddleware`."
        ),
    ),
)
_invalid = partial(
    rule,
    cause="request-validation-422",
    details=("loc: [(body|query|header|path), {field:word}]",),
    why=Later("The request does not match the route's schema."),
    fix=Later(
        "Read `detail` in the reply, which names the field. JSON goes in `json=`, a form in "
        "`data=` and a file in `files=`."
    ),
    detailed_fixes=(
        Later(
            "Send `{field}` as the reply's `detail` describes. JSON goes in `json=`, a form in "
            "`data=` and a file in `files=`."
        ),
    ),
)
_unauthorized = partial(
    rule,
    cause="unauthorized-key",
    unless=(
        "401 (Client Error|Unauthorized) … (huggingface.co|/resolve/main/)",
        f"huggingface.co … {HTTP} 401",
    ),
    why=Later("The API key is missing or wrong."),
    fix=Later(
        "Send the key that this server expects, as `Authorization: Bearer KEY`. Check that "
        "the client's `base_url` is the server that the key belongs to."
    ),
)
_upload = partial(
    rule,
    cause="streamlit-upload-403",
    why=Later(
        "Streamlit's upload protection did not get its XSRF cookie back. A proxy or an iframe "
        "usually loses it."
    ),
    fix=Later(
        "Have the proxy pass cookies and the `Host` and `X-Xsrftoken` headers, and give all "
        "replicas one `server.cookieSecret`. Turn the protection off only as a test."
    ),
)
_shared_memory = partial(
    rule,
    cause="shared-memory-too-small",
    why=Later("`/dev/shm` is too small. A container gets only 64 MB by default."),
    fix=Later(
        "Start the container with `--shm-size 2g` or more. In Kubernetes, mount an `emptyDir` "
        "with `medium: Memory` at `/dev/shm`."
    ),
)
_REFUSED = (
    "Connection refused",
    "(ConnectionRefusedError:|ECONNREFUSED|ERR_CONNECTION_REFUSED)",
    "failed to connect to all addresses",
    "Failed to establish a new connection",
    "All connection attempts failed",
    "(target machine actively refused it|WinError 10061)",
    "(Couldn't|Could not) connect to server",
    "Failed to connect to ~ port #",
    "Cannot connect to host",
    "Connect call failed",
    "APIConnectionError(:|) Connection error",
    "(httpx|httpcore).Connect(Error|Timeout)",
    "DNS resolution failed",
    "StatusCode.UNAVAILABLE(]| details =) (Socket closed|Connection reset|Connect Failed|recvmsg)",
    "curl: (6|7|52|56) (Failed|Could|Empty reply|Recv failure)",
)
_RETRIES = (
    "Retrying Retry … (Connection refused|Failed to establish a new connection)",
    "Connection refused ~ (retrying|will retry|trying again)",
)
_BACKGROUND = (
    "(c10d|The client socket has failed) … Connection refused",
    "(export metrics|metrics agent|exporter agent) … (Connection refused|all addresses)",
    "(export metrics|metrics agent|exporter agent) … Deadline Exceeded",
    "will fail with connection refused",
    "(huggingface.co|stats.vllm.ai) … (Connection refused|new connection|Read timed out)",
    "(ReadTimeoutError|NewConnectionError) … (huggingface.co|stats.vllm.ai)",
)
_NOT_A_CLIENT = (
    *NO_HEAD,
    "LocalEntryNotFoundError",
    "in ray._raylet.GcsClient",
    "in hf_hub_download",
)
_unreachable = partial(
    rule,
    cause="server-unreachable",
    rank=Rank.SILENCE,
    why=Later("The client cannot connect: nothing answers at that address."),
    fix=Later(
        "Check that the server is running, and the host and port. Triton has HTTP on 8000 and "
        "gRPC on 8001; inside a container, `localhost` is the container."
    ),
)

RULES = (
    rule(
        cause="port-in-use",
        says=(
            "Address already in use",
            "Port # is (already in use|not available)",
            "(port is already allocated|EADDRINUSE)",
            "(Only one usage of each socket address|WinError 10048|Errno 10048)",
            "Socket ~ already in use",
            "Failed to bind ~ to (address|port)",
            "No address added out of total",
            "The server socket has failed to listen on any local network address",
            "Failed to start the grpc server. The specified port",
            "Ray is trying to start at ~ but is already running",
            "port already in use",
            "Session name … does not match persisted value",
            "trying to use a port number # that is used by",
            "failed to start (HTTP|GRPC|Metrics) service: Unavailable - Socket",
        ),
        unless=(
            "Port # is (already in use|not available), trying",
            "Address already in use. Retrying with a new port",
            "Failed to bind to port # attempt #/#. Retrying(| … Address already in use)",
            "Try to use port # … (Address already in use|EADDRINUSE)",
        ),
        details=(
            "bind on address ~, {number}",
            "(Port|port:|port is) {number} (is|,|.)",
            "(0.0.0.0|127.0.0.1|localhost|[::]):{number}",
        ),
        compute=_real_port,
        why=Later("Another program holds the port."),
        fix=Later("Find it with `ss -ltnp` and stop it, or choose another port."),
        detailed_fixes=(
            Later(
                "Stop what `ss -ltnp sport = :{port}` shows, or choose a port other than {port}."
            ),
        ),
    ),
    _shared_memory(
        says=(
            "Unable to initialize shared memory key",
            "Failed to increase the shared memory pool",
            "Error while creating shared memory segment",
            "insufficient shared memory (shm|)",
            "workers are out of shared memory",
            "exceeds /dev/shm size",
            "flag to control the shared memory region size",
            "failed to extend /dev/shm",
            "NCCL WARN ~posix_fallocate failed",
            "No space left on device ~ /dev/shm",
            "/dev/shm/~ No space left on device",
            "(Insufficient|Not enough) space in /dev/shm",
            "unable to (write to file|allocate shared memory shm for file) </torch_",
        ),
        unless=("insufficient shared memory ~ (kernel|Hardware limit|block size)",),
    ),
    _shared_memory(
        rank=Rank.HINT,
        says=(
            "instead of /dev/shm because",
            "Bus error core dumped",
            "Fatal Python error: Bus error",
            "Caught signal 7 Bus error",
        ),
        cleared_by=(*RAY_UP, *SERVING, *VLLM_LOADED),
    ),
    rule(
        cause="missing-python-multipart",
        says=(
            "Form data requires python-multipart",
            "python-multipart library must be installed",
            "No module named (python_|)multipart",
            "requires python-multipart to be installed",
        ),
        why=Later("FastAPI needs a separate package to read forms and uploads."),
        fix=Later(
            "Run `pip install python-multipart` in the server's environment. Uninstall "
            "`multipart` if it is there: that is another package."
        ),
    ),
    rule(
        cause="streamlit-websocket-proxy",
        rank=Rank.REQUEST,
        says=(
            "WebSocket connection to …/stream failed",
            "establish a connection to the server at ws…/stream",
            "The connection to ws…/stream was interrupted",
            f"_stcore/stream {HTTP} (200|400|403|404|426|502)",
            "(400|403|404|426) GET (~|)/_stcore/stream",
            "Can Upgrade only to WebSocket",
            "Connection must be Upgrade",
            "WebsocketConnection WebSocket onerror",
            "Client Error: WebSocket onerror",
            "Rejecting WebSocket connection (with|from) disallowed",
            "_stcore/stream failed",
            "_stcore/stream ~ WebSocket is closed before",
            "_stcore/stream ~ Unexpected response code",
            "WebSocket ~/_stcore/stream 403",
        ),
        why=Later(
            "Streamlit's page needs a WebSocket, and a proxy on the way does not pass it on."
        ),
        fix=Later(
            "Have the proxy use HTTP/1.1 and pass the `Upgrade`, `Connection` and `Host` "
            "headers for `/_stcore/stream`. Under a sub-path, set `server.baseUrlPath`."
        ),
    ),
    _upload(
        rank=Rank.REQUEST,
        says=(
            "XSRF cookie does not match",
            "_xsrf argument (missing|has invalid format)",
            "XSRF token missing or invalid",
            "403 (PUT|POST) ~/upload_file",
            f"/upload_file…{HTTP} 403",
            "_stcore/upload_file… (403 Forbidden|status of 403|status code 403)",
            "status of 403 ~_stcore/upload_file",
            "AxiosError: Request failed with status code 403",
        ),
    ),
    _upload(rank=Rank.STATUS, says=("Error: Request failed with status code 403",)),
    _upload(rank=Rank.STATUS, says=("responded with a status of 403",), needs=("/upload_file",)),
    _cors(
        rank=Rank.REQUEST,
        says=(
            "must not be the wildcard * when the request's credentials",
            "Credential is not supported if the CORS header",
            "Cannot use wildcard in Access-Control-Allow-Origin",
        ),
        why=Later("A browser does not accept `*` as the allowed origin if it sent credentials."),
        fix=Later("List the page's origin in `allow_origins`, and set `allow_credentials=True`."),
        detailed_fixes=(),
    ),
    _cors(
        rank=Rank.REQUEST,
        says=(
            "(blocked by CORS policy|has been blocked by CORS)",
            "Failed to fetch. Possible Reasons: CORS",
            "Cross-Origin Request Blocked",
            "is not allowed by Access-Control-Allow-",
            "due to access control checks",
            "No Access-Control-Allow-Origin header",
            "Disallowed CORS (origin|method|headers)",
            "Preflight response is not successful",
            "CORS header Access-Control-Allow-Origin (missing|does not match)",
            "CORS Missing Allow Origin",
            "CORS preflight (response|) did not succeed",
        ),
    ),
    _cors(rank=Rank.STATUS, says=(f"OPTIONS /~ {HTTP} (400|405)",)),
    _invalid(
        rank=Rank.REQUEST,
        says=(
            "detail: [ (type:|loc:) … (msg:|loc:)",
            "RequestValidationError:",
            "loc: [(body|query|header) … msg:",
        ),
    ),
    _invalid(
        rank=Rank.STATUS,
        says=(
            "422 (Client Error:|) Unprocessable",
            f"{HTTP} 422",
            "(status code|status_code|status of|Error code|status|HTTP Error)(:|=|) 422",
            "UnprocessableEntityError:",
            "Response [422]",
            "ClientResponseError: 422",
        ),
    ),
    _unauthorized(
        rank=Rank.REQUEST,
        says=(
            "(Incorrect|Invalid|Missing|No) API key (provided|passed in)",
            "(invalid_api_key|Invalid API key|invalid x-api-key)",
            "You didn't provide an API key",
            "AuthenticationError: ~(401|Unauthorized|key|token)",
            "(Error code|status code): 401",
            "error: Unauthorized",
            "api_key client option must be set",
            "Missing credentials. Please pass",
            "Did not find openai_api_key",
            "detail: (Not authenticated|Unauthorized|Invalid authentication|Invalid token)",
            "(Missing|Invalid|Invalid or missing) authentication token",
            "Token authentication is enabled but",
            "StatusCode.UNAUTHENTICATED",
            "Illegal header value b Bearer",
            "Access denied due to invalid subscription key",
        ),
    ),
    _unauthorized(
        rank=Rank.STATUS,
        says=(
            "401 (Client Error:|) Unauthorized",
            f"{HTTP} 401",
            "(status code|status_code=|status of|HTTP Error|returned error:) 401",
            "Response [401]",
        ),
        lacks=("huggingface_hub",),
    ),
    rule(
        cause="deadline-exceeded",
        rank=Rank.SYMPTOM,
        says=(
            "Deadline(_|)Exceeded",
            "Request timeout expired",
            "wrapped_post … failed with Timeout",
            "APITimeoutError(:|) Request timed out",
            "(httpx|httpcore|exceptions).ReadTimeout",
            "Read timed out. read timeout",
            "(socket.timeout|TimeoutError): timed out",
            "curl: 28 Operation timed out",
            "504 (Server Error:|) Gateway Time(-|)out",
            "Response status=504",
            "in _read_headers … TimeoutError",
            "upstream timed out # : Connection timed out",
            "HTTP client failed: Timeout was reached",
            "Request ~ timed out after #s.",
        ),
        unless=_BACKGROUND,
        lacks=_NOT_A_CLIENT,
        why=Later(
            "The answer took longer than the client's deadline or the server's queue timeout."
        ),
        fix=Later(
            "Find out whether the time goes in the queue or in the model, then cut the load or "
            "allow more. Triton's `client_timeout` is in seconds, its queue timeouts in "
            "microseconds."
        ),
    ),
    _unreachable(
        says=(
            "Trying to connect an http1.x server",
            "Failed parsing HTTP/2",
            "failed to connect to all addresses ~ Socket closed",
            "Expected SETTINGS frame as the first frame",
            "Received HTTP/0.9 when not allowed",
            "HTTPParseError: ~(invalid constant string|Expected HTTP|connection closed|invalid)",
            "BadStatusLine(:|) ~x00",
            "RemoteProtocolError: illegal (request|status) line",
        ),
        why=Later("The client speaks one protocol to the port of another."),
        fix=Later(
            "Give the gRPC client Triton's gRPC port (8001 by default), and the HTTP client "
            "its HTTP port (8000)."
        ),
    ),
    _unreachable(says=_REFUSED, unless=(*_RETRIES, *_BACKGROUND), lacks=_NOT_A_CLIENT),
    _unreachable(
        rank=Rank.HINT,
        says=_RETRIES,
        lacks=_NOT_A_CLIENT,
        cleared_by=(*SERVING, f"{HTTP} 200", "Connected to"),
    ),
)
