"""What a drill is made of, and the two ways in which an attempt at it can end badly."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from textwrap import dedent
from typing import Literal

# Words that are translated when they are shown, so that one run serves every language.
Words = Callable[[], str]


@dataclass(frozen=True)
class Case:
    """One drill, as a chapter's `drills.py` lists it in `CASES`."""

    name: str  # of the service and not of its fault, so that it gives nothing away
    cause: str  # what the diagnoser calls the first failure
    ticket: Words
    hints: Callable[[], Sequence[str]]  # three: where to look, what it means, what to change
    broken: str  # the config that the learner is given
    fix: Mapping[str, str]  # each wrong piece of the config, and what replaces it
    attempt: Callable[[str], None]  # runs a config; raises Failed or Unmet unless the service works
    needs: Literal["cpu", "gpu", "container"] = "cpu"
    example: str = ""  # shown in place of a run on a machine that lacks what the drill needs
    model_without_weights: str = ""  # `prefetch` downloads this model's config and tokenizer

    @property
    def config(self) -> str:
        return dedent(self.broken).lstrip("\n")

    @property
    def mended(self) -> str:
        config = self.config
        for wrong, right in self.fix.items():
            config = config.replace(wrong, right)
        return config


class Failed(Exception):
    """The service did not start or did not answer. Holds what an engineer on call would see."""

    def __init__(self, log: str) -> None:
        super().__init__(log)
        self.log = log


class Unmet(Exception):
    """Nothing crashed, but the ticket asks for something else."""

    def __init__(self, words: Words) -> None:
        super().__init__(words())
        self.words = words
