"""Ray and Ray Serve: joining a cluster, and getting replicas to run."""

from functools import partial

from servinglab.diagnose.rule import Rank, Rule
from servinglab.diagnose.rules.signs import RAY_UP, SERVING, TRITON, VLLM_LOADED
from servinglab.i18n import Later

rule = partial(Rule, family="ray")

NO_HEAD = (
    "Unable to connect to GCS",
    "Failed to connect to (the|) GCS",
    "(Could not|Cannot|Can't) connect to (the|) GCS",
    "waiting for GCS to become available",
    "Failed to get cluster ID from GCS",
    "Failed to connect to Ray (cluster at|at address)",
    "Failed to connect to the default Ray cluster",
    "Could not find any running Ray instance",
    "ray client connection timeout",
    "Ray Client connection timed out",
    "GCS (server|) is (unavailable|not reachable|unreachable)",
    "Failed to get (the system config|node info) from (the|) GCS",
    "GCS (may have been killed|server may be down)",
    "Unable to connect to Redis at",
    "Ray is trying to start at ~ but ~ GCS",
    "Could not read ~ from GCS. Did GCS start successfully",
    "Failed to connect to all addresses … :6379",
    "Internal KV (Get|Put) failed",
)
_APP_RUNNING = (
    "(Application|Deployment) {name:word} is ready",
    "Deployed (Serve app|app ~) successfully",
)
_no_resources = partial(
    rule,
    cause="resources-unavailable",
    details=("required for each replica: {needed:list}, (total|) resources available",),
    why=Later("No node has what a replica reserves."),
    fix=Later("Reserve less, or add a node."),
    detailed_fixes=(
        Later("Reserve less, or add a node. Each replica asks for `{needed}`; see `ray status`."),
    ),
)
_gcs = partial(
    rule,
    cause="gcs-unreachable",
    rank=Rank.CLUSTER,
    cleared_by=(*RAY_UP, "(Connected|Reconnected) to (the|) GCS"),
    details=(
        "GCS at address {address:word} within",
        "GCS (ray head|) at {address:word}. Check",
    ),
    why=Later("This process cannot reach the head node's control store (GCS)."),
    fix=Later(
        "Check that the head is running, that the address is the one `ray start --head` "
        "printed, and that no firewall blocks the port."
    ),
    detailed_fixes=(
        Later(
            "Check that a head is running at `{address}`, with `ray status` on that machine, and "
            "that no firewall blocks the port."
        ),
    ),
)

RULES = (
    rule(
        cause="version-mismatch",
        says=(
            "Version mismatch: (The cluster|Ray Client|The ray cluster) was started with",
            "RuntimeError: Version mismatch: ~ Ray:",
            "Ray version mismatch: cluster has",
            "(Python minor|Ray) versions differ between client and server",
            "Client Ray installation incompatible with server",
            "This process on (node|Ray Client) ~ was started with",
        ),
        unless=("Python patch version mismatch: (The cluster|… This process on)",),
        details=("cluster was started with: Ray: {ray:word} Python: {python:word} This process",),
        why=Later("Every process in a cluster must run the same versions of Ray and Python."),
        fix=Later("Install the cluster's versions of Ray and Python here."),
        detailed_fixes=(Later("Use Ray {ray} and Python {python} here, as the cluster does."),),
    ),
    rule(
        cause="socket-path-too-long",
        says=(
            "AF_UNIX path length cannot exceed",
            "AF_UNIX path too long",
            "is longer than 107 characters",
        ),
        why=Later(
            "Ray keeps its sockets in its temporary folder, and a socket's path can have only "
            "about 107 bytes."
        ),
        fix=Later("Choose a short folder with `--temp-dir` or `RAY_TMPDIR`, such as `/tmp/ray`."),
    ),
    rule(
        cause="node-out-of-memory",
        says=(
            "killed due to the node running low on memory",
            "killed due to memory pressure",
            "ray.exceptions.OutOfMemoryError:",
            "RayOutOfMemoryError:",
            "exceeds the memory usage threshold",
            "Ray killed this worker ~ because it was the most recently",
            "worker(s|) (was|were) killed due to the node",
            "To adjust the kill threshold, set the environment variable",
        ),
        unless=(": 0 Workers (tasks / actors) killed due to memory pressure",),
        why=Later("The node's RAM passed the memory monitor's threshold, so Ray killed a worker."),
        fix=Later(
            "Run fewer replicas or requests on each node, make each use less, or add RAM. "
            "Raising `memory` only reserves it, and turning the monitor off frees none."
        ),
    ),
    rule(
        cause="unserializable-object",
        says=(
            "(TypeError|PicklingError|AttributeError): (cannot|can't|could not) pickle",
            "Could not serialize the (deployment|argument|put value|actor class|function)",
            "Failed to serialize the (FastAPI|ASGI) app",
            "cannot pickle {kind:word} object",
            "was found to be non-serializable",
            "FAIL serialization:",
            "objects should only be shared between processes through inheritance",
            "no default __reduce__ due to non-trivial",
            "PicklingError: ",
            "ctypes objects containing pointers cannot be pickled",
        ),
        why=Later(
            "Ray pickles a deployment, its arguments and the globals it uses. One of them, such as "
            "a lock or a connection, cannot be pickled."
        ),
        fix=Later(
            "Create that object in `__init__`, and pass only plain settings. "
            "`ray.util.inspect_serializability` finds it."
        ),
    ),
    rule(
        cause="replica-failed-to-start",
        rank=Rank.WRAPPER,
        says=(
            "(deployment|constructor) failed (to start|) # times in a row",
            "problem with its constructor",
            "replica failed to start with exception",
            "(deployment actor|replicas of the new version) failed to start",
            "The Deployment constructor failed",
            "Exception in Replica … the replica will be stopped",
            "Exception in (deployment|replica) … in check_ready",
            "Exception (when|while) (allocating|initializing|starting) Replica",
            "ServeReplica … initialize_and_get_metadata pid=",
            "Failed to update the deployments",
            "(Deploying application ~ failed|DEPLOY_FAILED message): … (is|are) UNHEALTHY",
            "Deployment ~ is UNHEALTHY: … constructor",
            "ServeReplica … (is_initialized|__init__) pid=",
            "status_trigger: REPLICA_STARTUP_FAILED",
            "RayServeWrappedReplica.__init__ pid=",
            "/serve/_private/replica.py, line #, in initialize",
        ),
        cleared_by=_APP_RUNNING,
        why=Later("The replica's constructor or first health check raises an error each time."),
        fix=Later(
            "Read the last exception in the traceback that `serve status` shows, and mend "
            "that. Creating the class outside Ray reproduces it sooner."
        ),
    ),
    _gcs(says=NO_HEAD),
    _gcs(
        says=("failed to connect to all addresses", "RPC Error message: Deadline Exceeded"),
        unless=(
            "(export metrics|metrics agent|exporter agent) … (all addresses|Deadline Exceeded)",
        ),
        needs=(
            "gcs_(client|rpc_client|utils).",
            "in ray._raylet.GcsClient",
            "ray.exceptions.RpcError",
        ),
        lacks=TRITON,
    ),
    _no_resources(
        says=(
            "ValueError: The number of required ~ exceeds the total number",
            "Cannot provide a placement group of",
            "Current node has no GPU available",
            "Ray does not allocate any GPUs on the driver node",
        ),
    ),
    _no_resources(
        rank=Rank.CLUSTER,
        says=(
            "more than #s to be scheduled",
            "No available node types can fulfill",
            "cannot be scheduled right now",
            "could not find a node type to satisfy",
            "Resources required for each replica",
            "(tasks or actors|actor or task|resource request) … (infeasible|cannot be scheduled)",
            "(Task|Actor)UnschedulableError:",
            "number of required ~ exceeds the total number of available",
            "Waiting for creating a placement group",
            "Placement group creation timed out",
            "Infeasible resource requests",
        ),
        cleared_by=(
            *_APP_RUNNING,
            "Replica … started successfully",
            *VLLM_LOADED,
            *SERVING[3:],
        ),
    ),
    rule(
        cause="out-of-disk",
        rank=Rank.GENERAL,
        says=("OutOfDiskError:", "Local disk is full", "[Errno 28] No space left on device"),
        lacks=("/dev/shm", "shared memory"),
        why=Later("The disk is full. Ray also needs it when its object store spills."),
        fix=Later("Free some space, or point `--temp-dir` and `HF_HOME` at a larger disk."),
    ),
)
