"""The help desk's tickets, and the fault that each phase of them meets."""

import random
from typing import Any

import pandas as pd

BURST_TICKETS = 48
BURST_ANSWER_TOKENS = 30

# What the fault proxy does to the gateway's calls. In `blackout`, Triton's model is unloaded.
FAULTS: dict[str, dict[str, Any]] = {
    "calm": {},
    # The stall fills the gateway, and then vLLM, however fast the machine is. A GPU would finish
    # each ticket before many more had come.
    "burst": {"delay": 2, "together": True, "times": None},
    "hiccup": {"status": 503, "times": 3},
    "outage": {"status": 503, "model": "large", "times": None},
    "blackout": {},
}

_PRAISE = [
    "I love the new lamp. Do you sell a taller one?",
    "The parcel came early, and it is wonderful. Thank you!",
    "Great service, as always. How do I order again?",
]
_COMPLAINTS = [
    "The kettle arrived broken, and I am furious.",
    "This is the worst delivery I have ever had.",
    "You charged me twice. That is terrible.",
]
_UNHAPPY = {
    "calm": [False, True, False, True],
    "burst": [number % 3 == 0 for number in range(BURST_TICKETS)],
    "hiccup": [False, False],
    "outage": [True, True],
    "blackout": [False, True],
}


def trace() -> pd.DataFrame:
    """Return the help desk's tickets as a DataFrame, which is the same each time.

    Only a burst's tickets have a time in `arrives`. In other phases they are sent one by one.
    """
    chance = random.Random(22)
    rows = []
    for phase, moods in _UNHAPPY.items():
        in_burst, seconds = phase == "burst", 0.0
        for unhappy in moods:
            rows.append(
                {
                    "phase": phase,
                    "arrives": round(seconds, 3) if in_burst else None,
                    "unhappy": unhappy,
                    "max_tokens": BURST_ANSWER_TOKENS if in_burst else 4,
                    "text": chance.choice(_COMPLAINTS if unhappy else _PRAISE),
                }
            )
            seconds += chance.uniform(0.02, 0.03)
    return pd.DataFrame(rows, index=pd.RangeIndex(1, len(rows) + 1, name="ticket"))


def conversation(number: int, text: str) -> list[dict[str, str]]:
    """It begins with the ticket's number, so that no two share a block of the cache."""
    task = f"Ticket {number}. You work at a shop's help desk. Answer the customer politely."
    return [{"role": "system", "content": task}, {"role": "user", "content": text}]
