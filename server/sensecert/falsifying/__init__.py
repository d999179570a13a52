"""Near inputs that change a pipeline's label or break a rule: upper bounds to set beside certified radii."""

from sensecert.falsifying.claims import SameLabel
from sensecert.falsifying.falsify import Counterexample, Falsification, Query, falsify

__all__ = ["Counterexample", "Falsification", "Query", "SameLabel", "falsify"]
