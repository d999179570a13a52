"""Certificates as text, for people and for programs."""

import json
from dataclasses import asdict
from decimal import ROUND_FLOOR, Decimal

from sensecert.results import Certificate


def to_json(name: str, certificate: Certificate) -> str:
    return json.dumps({"input": name, **asdict(certificate)}, allow_nan=False)


def header(width: int) -> str:
    return f"{'input':<{width}}  {'label':<16}{'radius':>8}{'samples':>10}{'seconds':>9}"


def row(name: str, width: int, certificate: Certificate) -> str:
    c = certificate
    label = c.label or "(abstains)"
    line = f"{name:<{width}}  {label:<16}{round_down(c.radius):>8}{c.samples:>10,}{c.seconds:>9.3f}"
    if c.abstention:
        return f"{line}  {c.abstention.message}"
    return line + {None: "", True: "  holds", False: "  short of the requested radius"}[c.certified]


def round_down(value: float) -> str:
    """Rounding to nearest could print more than was proved."""
    return str(Decimal(repr(value)).quantize(Decimal("0.0001"), ROUND_FLOOR))
