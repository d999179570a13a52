"""How many pixels of a data set's masks a pipeline certifies. docs/guides/segment.md defines each figure."""

from sensecert.evaluation.masks.run import evaluate_masks
from sensecert.evaluation.masks.scores import MaskSummary

__all__ = ["MaskSummary", "evaluate_masks"]
