"""Drills in which a Ray worker, or a Serve application, is broken."""

from functools import partial

from servinglab.drills.case import Case
from servinglab.i18n import _

from . import rig

CASES = [
    Case(
        name="new-worker",
        cause="gcs-unreachable",
        ticket=lambda: _(
            "The head moved last week from `$OLD_HEAD` to `$HEAD`. Today a worker rebooted, and it "
            "has not come back. Make it join."
        ),
        hints=lambda: [
            _("Which address did the worker try?"),
            _("The GCS runs on the head. Nothing answers where the head used to be."),
            _("Give `--address` the value `$HEAD`."),
        ],
        broken="""
            ray start --address $OLD_HEAD --num-cpus 2
            """,
        fix={"$OLD_HEAD": "$HEAD"},
        attempt=rig.worker_joins,
    ),
    Case(
        name="ranker",
        cause="resources-unavailable",
        ticket=lambda: _(
            "The ranker once ran out of memory, so someone gave it plenty. Now its deployment "
            "never finishes. One replica must answer."
        ),
        hints=lambda: [
            _("There is no traceback, because none of your code has run. Compare the two amounts."),
            _("`memory` only tells the scheduler how much to look for. No node has that much."),
            _("Reserve what the replica really uses: 200 MB is enough."),
        ],
        broken="""
            from ray import serve


            @serve.deployment(ray_actor_options={"memory": 20_000e9})
            class Ranker:
                def __call__(self) -> str:
                    return "ranked"


            app = Ranker.bind()
            """,
        fix={"20_000e9": "200e6"},
        attempt=partial(rig.app_answers, answer="ranked"),
    ),
    Case(
        name="thumbnails",
        cause="node-out-of-memory",
        ticket=lambda: _(
            "The thumbnail service works for a while, and then a request fails. It must answer 45 "
            "requests in a row on the node that is marked `small`."
        ),
        hints=lambda: [
            _("Who ended the replica, and what did they measure?"),
            _("Each request leaves something behind in the replica."),
            _("Bound `self.recent`, as `deque(maxlen=2)` does."),
        ],
        broken="""
            from collections import deque

            from ray import serve


            @serve.deployment(ray_actor_options={"resources": {"small": 1}})
            class Thumbnails:
                def __init__(self) -> None:
                    self.recent = deque()

                def __call__(self, number: int) -> int:
                    self.recent.append(b"x" * 50_000_000)
                    return number


            app = Thumbnails.bind()
            """,
        fix={"deque()": "deque(maxlen=2)"},
        attempt=partial(rig.app_stays_small, requests=45),
    ),
    Case(
        name="greeter",
        cause="replica-failed-to-start",
        ticket=lambda: _(
            "The greeter runs on its author's laptop, but not on the cluster. It must answer "
            "`Welcome`."
        ),
        hints=lambda: [
            _("The first line is only a summary. Read the traceback below it, to its last line."),
            _("A replica is another process, often on another machine. It has its own variables."),
            _("Pass the greeting to `bind`, or set it under `runtime_env` and `env_vars`."),
        ],
        broken="""
            import os

            from ray import serve


            @serve.deployment
            class Greeter:
                def __init__(self, greeting: str = "") -> None:
                    self.greeting = greeting or os.environ["GREETING"]

                def __call__(self) -> str:
                    return self.greeting


            app = Greeter.bind()
            """,
        fix={"Greeter.bind()": 'Greeter.bind("Welcome")'},
        attempt=partial(rig.app_answers, answer="Welcome"),
    ),
    Case(
        name="price-list",
        cause="unserializable-object",
        ticket=lambda: _(
            "Since the price list got a database, it cannot be deployed. It must answer with the "
            "result of its query."
        ),
        hints=lambda: [
            _("This failed in the deploying process, before any replica. Which object is named?"),
            _("Serve pickles the class and all that it refers to. A connection cannot travel."),
            _("Open the connection inside the replica, in a method of the class."),
        ],
        broken="""
            import sqlite3

            from ray import serve

            database = sqlite3.connect(":memory:")


            @serve.deployment
            class Prices:
                def __call__(self) -> int:
                    return database.execute("SELECT 1250 + 250").fetchone()[0]


            app = Prices.bind()
            """,
        fix={
            '\ndatabase = sqlite3.connect(":memory:")\n': "",
            "        return database": '        database = sqlite3.connect(":memory:")\n'
            "        return database",
        },
        attempt=partial(rig.app_answers, answer="1500"),
    ),
    Case(
        name="spam-filter",
        cause="resources-unavailable",
        ticket=lambda: _(
            "The spam filter came from a GPU cluster, and needs no GPU. It must run three replicas "
            "on this cluster, which has two CPUs."
        ),
        hints=lambda: [
            _("Compare what each replica requires with what is available, resource by resource."),
            _("A reservation may be a fraction. All the replicas' reservations must fit at once."),
            _("Reserve no GPU, and half a CPU for each replica."),
        ],
        broken="""
            from ray import serve


            @serve.deployment(num_replicas=3, ray_actor_options={"num_cpus": 1, "num_gpus": 1})
            class SpamFilter:
                def __call__(self) -> str:
                    return "not spam"


            app = SpamFilter.bind()
            """,
        fix={'"num_cpus": 1, "num_gpus": 1': '"num_cpus": 0.5'},
        attempt=partial(rig.app_answers, replicas=3, answer="not spam"),
    ),
    Case(
        name="search-index",
        cause="node-out-of-memory",
        ticket=lambda: _(
            "The search service dies every few minutes, although it has a memory setting and a "
            "cache. It must answer 45 different queries on the node that is marked `small`."
        ),
        hints=lambda: [
            _("The replica used far more than its `memory`. So what does that setting do?"),
            _("A cache with no bound is a leak, when most queries are new."),
            _("Give `lru_cache` a small `maxsize`."),
        ],
        broken="""
            from functools import lru_cache

            from ray import serve


            @serve.deployment(ray_actor_options={"resources": {"small": 1}, "memory": 300e6})
            class Search:
                def __init__(self) -> None:
                    self.results = lru_cache(maxsize=None)(lambda query: b"x" * 50_000_000)

                def __call__(self, query: int) -> int:
                    self.results(query)
                    return query


            app = Search.bind()
            """,
        fix={"maxsize=None": "maxsize=2"},
        attempt=partial(rig.app_stays_small, requests=45),
    ),
]
