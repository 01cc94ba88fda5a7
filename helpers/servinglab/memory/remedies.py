"""What would fit. Every candidate is planned in full, and kept only if it fits."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import replace

from servinglab.machine.hardware import GIB
from servinglab.memory.cards import LADDER
from servinglab.memory.sizing import Setup

MOST_SUGGESTED_GPUS = 16


def remedies(setup: Setup) -> dict[str, Setup]:
    """Return a setup that fits for each setting that could change, with more GPUs if need be."""
    sizes = _parallel_sizes(setup)
    can_shrink = setup.card and (not setup.quantisation or setup.quantisation.bits >= 8)
    candidates = {
        "max_model_len": _shorter(setup),
        "kv_cache_dtype": [replace(setup, kv_cache_dtype="fp8")],
        "weights": [replace(setup, weights="int4", tp=tp) for tp in sizes] if can_shrink else [],
        "tp": [replace(setup, tp=tp) for tp in sizes],
    }
    if setup.card:
        others = [card for card in LADDER if card.memory_gib > setup.card.memory_gib]
        candidates["gpu"] = [replace(setup, card=card, tp=tp) for tp in sizes for card in others]
    else:
        hundredths = -(-setup.pool.least_bytes(setup.max_model_len) * 100 // GIB)
        candidates["kv_gib"] = [replace(setup, given_kv_bytes=-(-hundredths * GIB // 100))]
    found = {change: _first_that_fits(setups) for change, setups in candidates.items()}
    return {change: fitting for change, fitting in found.items() if fitting}


def fitting_cards(setup: Setup) -> list[Setup]:
    """Each common card that can serve the model, in the smallest number that can."""
    sizes = _parallel_sizes(setup)
    found = [_first_that_fits(replace(setup, card=card, tp=tp) for tp in sizes) for card in LADDER]
    fitting = [each for each in found if each]
    # Nobody needs to hear about eight small cards when one larger card will do.
    return [each for each in fitting if each.tp <= 2 * min(other.tp for other in fitting)]


def _parallel_sizes(setup: Setup) -> list[int]:
    most = max(setup.tp, MOST_SUGGESTED_GPUS)
    return [tp for tp in setup.checkpoint.attention.parallel_sizes if setup.tp <= tp <= most]


def _shorter(setup: Setup) -> list[Setup]:
    lengths = range(1, setup.max_model_len)
    longest = bisect_left(lengths, True, key=lambda n: not replace(setup, max_model_len=n).fits)
    return [replace(setup, max_model_len=longest)] if longest else []


def _first_that_fits(setups: Iterable[Setup]) -> Setup | None:
    return next((setup for setup in setups if setup.fits), None)
