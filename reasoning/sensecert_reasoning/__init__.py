"""Exact inference and provable bounds in Markov logic networks whose atoms are reported by sensors."""

from sensecert_reasoning.bayes.file import parse_bayes
from sensecert_reasoning.bayes.network import BayesianTree
from sensecert_reasoning.errors import Place, RulesError, TooLargeError
from sensecert_reasoning.explanation import Explanation, Tension
from sensecert_reasoning.factory import RuleSource
from sensecert_reasoning.interfaces import Decider, Reasoner
from sensecert_reasoning.language.canonical import canonical_atom, canonical_constant, quote_atom
from sensecert_reasoning.language.database import Evidence
from sensecert_reasoning.language.dialects.detection import other_reading
from sensecert_reasoning.language.parser import (
    parse_evidence,
    parse_formula,
    parse_program,
    parse_rules,
    read_evidence,
    read_program,
    read_rules,
)
from sensecert_reasoning.language.program import Program
from sensecert_reasoning.language.rules import Rule, Rules, exactly_one
from sensecert_reasoning.language.sentences import predicates_in
from sensecert_reasoning.markov.bounds.multipliers import Method
from sensecert_reasoning.markov.decision import Decision
from sensecert_reasoning.markov.network import MarkovNetwork
from sensecert_reasoning.markov.oracle import Worlds
from sensecert_reasoning.regions.box import Bounds, Box, Margin
from sensecert_reasoning.regions.partial_attack import PartialAttack, Region
from sensecert_reasoning.regions.pools import Pool, Pooling, Shares
from sensecert_reasoning.regions.threat import attack_region, widened
from sensecert_reasoning.regions.trust import Trust
from sensecert_reasoning.timing import OutOfTimeError, time_limit
from sensecert_reasoning.worlds.answers import Answers, Spelling
from sensecert_reasoning.worlds.predictor import Standing, World, WorldPredictor
from sensecert_reasoning.worlds.questions import Question

__all__ = [
    "Answers",
    "BayesianTree",
    "Bounds",
    "Box",
    "Decider",
    "Decision",
    "Evidence",
    "Explanation",
    "Margin",
    "MarkovNetwork",
    "Method",
    "OutOfTimeError",
    "PartialAttack",
    "Place",
    "Pool",
    "Pooling",
    "Program",
    "Question",
    "Reasoner",
    "Region",
    "Rule",
    "RuleSource",
    "Rules",
    "RulesError",
    "Shares",
    "Spelling",
    "Standing",
    "Tension",
    "TooLargeError",
    "Trust",
    "World",
    "WorldPredictor",
    "Worlds",
    "attack_region",
    "canonical_atom",
    "canonical_constant",
    "exactly_one",
    "other_reading",
    "parse_bayes",
    "parse_evidence",
    "parse_formula",
    "parse_program",
    "parse_rules",
    "predicates_in",
    "quote_atom",
    "read_evidence",
    "read_program",
    "read_rules",
    "time_limit",
    "widened",
]
