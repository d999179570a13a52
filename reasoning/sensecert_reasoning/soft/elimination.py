"""Linear equations, solved in exact fractions."""

from collections.abc import Iterable
from fractions import Fraction

from sensecert_reasoning.errors import Place, RulesError, TooLargeError

MAX_STEPS = 1_000_000
# The variable whose value is 1, so that its coefficient is the constant term.
ONE = -1

Linear = dict[int, Fraction]


def eliminate(equations: Iterable[Linear], place: Place) -> dict[int, Linear]:
    """Some variables as functions of the others, such that every equation's terms add up to 0."""
    solved: dict[int, Linear] = {}
    steps = 0

    def substitute(terms: Linear) -> Linear:
        nonlocal steps
        # A variable is solved in terms of lower ones, so taking the highest first visits each once.
        while (variable := max(terms.keys() & solved.keys(), default=ONE)) != ONE:
            steps += len(terms) + len(solved[variable])
            if steps > MAX_STEPS:
                raise TooLargeError(f"{place}: the hard rules' equalities take over {MAX_STEPS:,} steps")
            factor = terms.pop(variable)
            for other, value in solved[variable].items():
                terms[other] = terms.get(other, 0) + factor * value
        return {variable: value for variable, value in terms.items() if value}

    for equation in equations:
        if terms := substitute(equation):
            if (pivot := max(terms)) == ONE:
                raise RulesError(f"{place}: found hard rules that no truth values satisfy")
            factor = -terms.pop(pivot)
            solved[pivot] = {variable: value / factor for variable, value in terms.items()}
    for pivot in sorted(solved):
        solved[pivot] = substitute(solved[pivot])
    return solved
