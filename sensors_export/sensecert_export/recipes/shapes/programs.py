"""Programs of modules (Andreas et al., 2016), and the formula that each one stands for.

A program attends to the cells that show a concept, re-attends to their neighbours, combines two attentions
into the cells that both have, and measures whether any cell is left.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

from sensecert.errors import InvalidRequestError
from sensecert_reasoning import canonical_constant

MAX_MODULES = 8  # each relation nests a quantifier, and six of them pass the limit of grounding


class Module(NamedTuple):
    kind: Literal["attend", "re-attend", "combine"]
    name: str = ""  # of the concept or the relation

    def __str__(self) -> str:
        return f"{self.kind}[{self.name}]" if self.name else self.kind


_OPERANDS = {"attend": 0, "re-attend": 1, "combine": 2}


@dataclass(frozen=True)
class Attention:
    """A module, applied to the attentions that it takes."""

    module: Module
    operands: tuple["Attention", ...]

    def __str__(self) -> str:
        return f"{self.module}({', '.join(map(str, self.operands))})" if self.operands else str(self.module)

    def __iter__(self) -> Iterator[Module]:
        """Its modules, each before its operands'."""
        yield self.module
        for operand in self.operands:
            yield from operand

    def formula(self, depth: int) -> str:
        """That it attends to the cell in the variable numbered `depth`."""
        cell, other, name = f"c{depth}", f"c{depth + 1}", canonical_constant(self.module.name)
        match self.operands:
            case ():
                return f"Is({cell}, {name})"
            case (source,):
                return f"(EXIST {other} Related({cell}, {name}, {other}) ^ {source.formula(depth + 1)})"
            case _:
                return " ^ ".join(operand.formula(depth) for operand in self.operands)


@dataclass(frozen=True)
class Program:
    """Whether the `measured` attention has any cell."""

    measured: Attention

    @classmethod
    def of(cls, modules: Sequence[Module]) -> Self:
        """From its modules, each before its operands'."""
        if len(modules) > MAX_MODULES:
            raise InvalidRequestError(f"found {len(modules):,} modules; the limit is {MAX_MODULES}")
        stack: list[Attention] = []
        for module in reversed(modules):
            if len(stack) < (count := _OPERANDS[module.kind]):
                raise InvalidRequestError(f"{module} lacks an operand")
            operands = tuple(stack.pop() for _ in range(count))
            stack.append(Attention(module, operands))
        if len(stack) != 1 or stack[0].module.kind != "combine":
            found = ", ".join(map(str, reversed(stack))) or "no module"
            raise InvalidRequestError(f"found {found}; expected one combination of two attentions")
        return cls(stack[0])

    @classmethod
    def read(cls, text: str) -> Self:
        """From the notation of SHAPES, such as `(is green (left_of red))`."""
        return cls.of([_module(*found) for found in re.findall(r"(\(?)\s*(\w+)", text)])

    def __str__(self) -> str:
        return f"measure({self.measured})"

    def names(self, kind: str) -> list[str]:
        return [module.name for module in self.measured if module.kind == kind]

    @property
    def query(self) -> str:
        """The formula to certify."""
        return f"EXIST c0 {self.measured.formula(0)}"


def _module(bracket: str, name: str) -> Module:
    if not bracket:
        return Module("attend", name)
    return Module("combine") if name == "is" else Module("re-attend", name)
