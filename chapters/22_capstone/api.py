"""Chapter 22's help desk: its traffic, its servers, and the scorecard that judges a design."""

from servinglab.capstone.desk import Design, Desk, start
from servinglab.capstone.scorecard import Scorecard
from servinglab.capstone.traffic import trace

__all__ = ["Design", "Desk", "Scorecard", "start", "trace"]
