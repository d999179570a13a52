"""Certified answers to questions about scenes: module networks and the concept learner, on SHAPES."""

from sensecert_export.recipes.shapes.parser import Parser

__all__ = ["Parser"]
