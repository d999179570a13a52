"""Exact inference and provable bounds in Markov logic networks whose atoms are reported by sensors."""

from sensecert_reasoning.box import Bounds, Box, Margin
from sensecert_reasoning.decision import Decision
from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.network import MarkovNetwork
from sensecert_reasoning.parser import parse_formula, parse_rules, read_rules
from sensecert_reasoning.rules import Rule, Rules, exactly_one

__all__ = [
    "Bounds",
    "Box",
    "Decision",
    "Margin",
    "MarkovNetwork",
    "Place",
    "Rule",
    "Rules",
    "RulesError",
    "TooLargeError",
    "exactly_one",
    "parse_formula",
    "parse_rules",
    "read_rules",
]
