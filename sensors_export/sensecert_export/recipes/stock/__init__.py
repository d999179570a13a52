"""The paper's stock task, on generated news."""

from sensecert_export.recipes.stock.experiment import command

__all__ = ["command"]
