"""Probabilistic soft logic: truth values in [0, 1], found by convex optimisation, with provable bounds."""

from sensecert_reasoning.soft.admm import Effort, Solution
from sensecert_reasoning.soft.hit_and_run import sample_states
from sensecert_reasoning.soft.learning import fit_weights
from sensecert_reasoning.soft.reasoner import DEFAULT_TIE, SoftLogic

__all__ = ["DEFAULT_TIE", "Effort", "SoftLogic", "Solution", "fit_weights", "sample_states"]
