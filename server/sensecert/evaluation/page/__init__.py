"""report.html: one page that explains a run to someone who decides on safety. It needs no other file."""

from sensecert.evaluation.page.examples import Examples
from sensecert.evaluation.page.writing import write_page

__all__ = ["Examples", "write_page"]
