"""How much of a labelled data set a pipeline certifies. docs/guides/evaluate.md defines each figure."""

from sensecert.evaluation.plots import plot_accuracy
from sensecert.evaluation.run import Backend, Settings, evaluate, evaluate_on
from sensecert.evaluation.summary import EditScores, Scores, Summary
from sensecert.evaluation.variants import ALONE, KNOWLEDGE, LABEL, WITHOUT_RULES

__all__ = [
    "ALONE",
    "KNOWLEDGE",
    "LABEL",
    "WITHOUT_RULES",
    "Backend",
    "EditScores",
    "Scores",
    "Settings",
    "Summary",
    "evaluate",
    "evaluate_on",
    "plot_accuracy",
]
