"""The weights that pracmln and ProbCog write as Python expressions. The text is never run."""

import ast
import math
from collections.abc import Callable, Mapping

from sensecert_reasoning.errors import Place, RulesError, excerpt, require_at_most
from sensecert_reasoning.language.syntax import ARITHMETIC

MAX_LENGTH = 200

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: ARITHMETIC["+"],
    ast.Sub: ARITHMETIC["-"],
    ast.Mult: ARITHMETIC["*"],
    ast.Div: ARITHMETIC["/"],
    ast.USub: ARITHMETIC["neg"],
    ast.UAdd: lambda x: x,
    ast.Pow: math.pow,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    **{name: getattr(math, name) for name in ("log", "log2", "log10", "exp", "sqrt", "pow")},
    "logx": lambda x: math.log(x) if x else -100.0,
    "float": float,
}


def computed(text: str, variables: Mapping[str, float], place: Place) -> float:
    """The value of an expression. `variables` are named with their `$`."""
    require_at_most(MAX_LENGTH, len(text), "characters in a weight", place)
    found = f"{place}: found the weight {excerpt(text.strip())!r}"

    def value(node: ast.expr) -> float:
        match node:
            case ast.Constant(int(number) | float(number)):
                return number
            case ast.Name("pi" | "e" as name):
                return math.pi if name == "pi" else math.e
            case ast.Name(name) if (variable := name.replace("_", "$", 1)) in variables:
                return variables[variable]
            case ast.Call(ast.Name("domSize")):
                raise RulesError(
                    f"{found}, whose domSize is not supported; write the domain's size as a number"
                )
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return _OPERATORS[type(op)](value(operand))
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                a, b = value(left), value(right)
                if isinstance(op, ast.Div) and isinstance(a, int) and isinstance(b, int) and a % b:
                    raise RulesError(f"{found}, which Python 2 rounds and Python 3 does not; write {a}.0/{b}")
                result = _OPERATORS[type(op)](a, b)
                return result if abs(result) < 2**53 else float(result)  # whole numbers grow without end
            case ast.Call(ast.Name("float"), [ast.Constant("inf" | "-inf" as word)], []):
                return float(word)
            case ast.Call(ast.Name(name), arguments, []) if name in _FUNCTIONS:
                return _FUNCTIONS[name](*map(value, arguments))
        raise SyntaxError

    try:
        return value(ast.parse(text.strip().replace("$", "_"), mode="eval").body)
    except RulesError:
        raise
    except (SyntaxError, TypeError):
        raise RulesError(f"{found}, expected numbers with + - * / ** {' '.join(_FUNCTIONS)}") from None
    except (ArithmeticError, ValueError):
        raise RulesError(f"{found}, which has no value; logx(0) is -100, or write a hard rule") from None
