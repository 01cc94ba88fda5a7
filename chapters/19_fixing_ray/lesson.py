# %% intro [markdown]
"""
# Why is my replica not running?

A replica has to pass five stages, in different processes, and each fails in its own way. Some
failures raise no error at all: the deployment just waits. You will be able to:

- tell from a message which stage failed;
- bring back a worker that cannot find its head;
- tell memory that a replica *reserves* from memory that it *uses*, and fix a shortage of each.

Allow 30 minutes.
"""

# %% picture
from servinglab import diagnose_log, drills, plots, run_command

plots.replica_life_diagram()

# %% parameters tags=["parameters"]
KEEP = 2

# %% worker-text [markdown]
"""
As in chapter 08, a cluster is one *head* node and the *worker* nodes that join it. To reach a node,
your class is *pickled*: turned into bytes, with every object that it refers to.

## A worker that does not come back

As in chapter 18, a drill shows a ticket and a log, `hint()` helps in steps, and `check` runs your
config for real. These drills start a small cluster of their own, even when `RAY_ADDRESS` is set. That
cluster gives up after seconds where Ray would try for minutes.
"""

# %% worker
new_worker = drills.start("new-worker")

# %% worker-config tags=["nbval-check-output"]
print(new_worker.config)

# %% gcs-text [markdown]
"""
The *GCS* is the head's control store, and the first thing that a worker calls. Its usual port is
6379, which is also Redis's, so many guides answer this error with a Redis password. No Redis is
running. Ray uses one only if you set it up, to keep the head's state across a restart.

A timeout says only that nothing answered. Ask three questions, in this order:

1. Is the head up? It must start before its workers.
2. Is this the head's address, with the GCS's port and not the dashboard's 8265?
3. Can the worker reach it, or is a firewall in between?

`ray status` answers the first. It lists the nodes, and what is reserved on them.
"""

# %% status
print(run_command("ray status"))

# %% join-text [markdown]
"""
The head is up, and it is alone. So look at the second question: the command names the old address.
"""

# %% join
new_worker.check(new_worker.config.replace("$OLD_HEAD", "$HEAD"))

# %% pending-text [markdown]
"""
A worker does not rejoin a head that has been restarted. Stop the worker and start it again. `ray
stop` does that, but it ends **every** Ray process on the machine, so do not use it on one that you
share.

## A replica that waits for ever

**Predict.** A replica asks for more memory than any node has. Does Serve raise an error?
"""

# %% pending
ranker = drills.start("ranker")

# %% pending-config
print(ranker.config)

# %% reserve-text [markdown]
"""
It does not, because such a node might still join. The only sign is this warning, which normally
appears after 30 s in `serve status`, the command that lists each deployment's state. Read it as two
lists, *required* and *available*, and compare them resource by resource.

`memory`, `num_cpus` and `num_gpus` are **reservations**. They tell the scheduler where a replica
may go. They do not give it memory, and they do not hold it to any limit.
"""

# %% reserve
ranker.check(ranker.config.replace("20_000e9", "200e6"))

# %% killed-text [markdown]
"""
## A replica that is killed

Each node has a *memory monitor*. When the machine's memory in use passes a threshold, 95% by
default, it kills a process, such as a replica, to save the node. Ray's message calls that process a
"worker", and does not mean a worker node.

To see that safely, this drill lowers the threshold on one node to 1.4 GiB above what is in use
before that node starts. Your machine never runs short.

**Predict.** Will the line creep up to the threshold, or jump?
"""

# %% killed
thumbnails = drills.start("thumbnails")

# %% killed-diagnose
diagnose_log(thumbnails.log)

# %% leak-text [markdown]
"""
The line may end short of the threshold, because we measure only between requests, and the monitor
takes readings of its own.

The shape tells you where to look. A jump at start-up is a model that is too large, or too many
replicas on one node. Spikes are large requests. A steady climb is a **leak**: every request leaves
something behind.

In the code below, `resources` reserves a resource that we named and gave to one node, so the
replica runs there.
"""

# %% leak
print(thumbnails.config)

# %% cures-text [markdown]
"""
Three popular cures do not work:

- **A larger `memory`.** It keeps other replicas away, which helps on a crowded node. This replica
  is alone, and would grow just the same.
- **`object_store_memory` in the replica's options.** Serve refuses it. The object store is shared
  memory, sized for each node by `ray start`, and a replica's own variables are not in it. When the
  store is full, Ray moves objects to disk, and `OutOfDiskError` means that the disk is full too.
- **Turning the monitor off**, which Ray's own message mentions. The shortage remains. Linux then
  chooses what to kill, with no explanation, and it may choose Ray itself.

The cure is to use less.
"""

# %% bounded
thumbnails.check(thumbnails.config.replace("deque()", f"deque(maxlen={KEEP})"))

# %% causes tags=["nbval-check-output"]
done = [new_worker, ranker, thumbnails]
{diagnose_log(drill.log).causes[0]: drill.fixed for drill in done}

# %% stop
drills.stop()

# %% takeaways [markdown]
"""
## Takeaways

- Find the stage first. `ray status` covers nodes and reservations, and `serve status` covers
  replicas.
- No error and no progress means that a reservation cannot be met.
- A reservation is not a limit. The monitor watches what is really used, on the whole machine.
- "Failed to start" is a wrapper. The cause is at the end of the traceback under it.

## From symptom to fix

| Stage | The message says | Cause | Fix |
|:-|:-|:-|:-|
| Starting Ray | `AF_UNIX path length cannot exceed` | The temporary folder's path is too long | A short `--temp-dir` |
| Starting Ray | `/dev/shm has only` | A container's shared memory is small | Raise Docker's `--shm-size` |
| Starting Ray | `Address already in use` | Another program holds the port | Stop it, or choose another port |
| Joining | `Failed to connect to GCS` | No head answers at that address | Start the head first; check the address and the firewall |
| Joining | `Version mismatch` | Ray or Python differs between machines | Install the same versions everywhere |
| Pickling | `Could not serialize` | The class refers to a lock, a connection or a client | Create it inside the replica |
| Scheduling | `to be scheduled` | No node has what is reserved | Reserve less, or add a node |
| Constructing | `failed to start 3 times in a row` | `__init__` raised | Read the traceback's last line |
| Constructing | `ModuleNotFoundError` | The node lacks your code or a package | Install it there, or list it in `runtime_env`, the option that brings files and packages to a replica |
| Serving | `running low on memory` | The machine's memory passed the threshold | Use less, run fewer replicas there, or add RAM |
| Serving | `OutOfDiskError` | The object store and the disk are both full | Hold fewer objects, or free the disk |

The lab has a ticket for each of the two stages that we skipped, and two harder ones.
"""
