"""Results as text, for people and for programs."""

import json
from collections.abc import Iterable, Iterator, Mapping
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal

import click

from sensecert.files.printing import printable
from sensecert.results import Certificate, Change, Marginal, RadiusExplanation
from sensecert.storage import write_certificate
from sensecert.threat import Threat

SHOWN = 5
VERDICTS = {None: "", True: "  holds", False: "  short of the requested radius"}


def say(*lines: str, err: bool = False) -> None:
    """Prints lines that may hold users' names, with their control characters escaped."""
    click.echo("\n".join(map(printable, lines)), err=err)


def header(width: int) -> str:
    return f"{'input':<{width}}  {'label':<16}{'radius':>8}{'samples':>10}{'seconds':>9}"


def show(name: str, width: int, c: Certificate, *, as_json: bool) -> None:
    """Prints a certificate as a line of JSON, or as a row under `header`."""
    if as_json:
        click.echo(write_certificate(c, input=name))
        return
    line = f"{answer(name, width, c.label, c.radius)}{c.samples:>10,}{c.seconds:>9.3f}"
    line += f"  {c.abstention.message}" if c.abstention else VERDICTS[c.certified] + conditions(c.threat)
    levels = (f"{answer('', width, e.label, e.radius)}  ({e.name}){VERDICTS[e.certified]}" for e in c.levels)
    say(line, *levels, *(_explain(c.explanation) if c.explanation else ()))


def answer(name: str, width: int, label: str | None, radius: float) -> str:
    """The first three columns of a row."""
    return f"{printable(name):<{width}}  {printable(label or '(abstains)'):<16}{round_down(radius):>8}"


def conditions(threat: Threat) -> str:
    """The assumptions about the attacker, where they differ from the default."""
    parts = [
        threat.attacked and f"only if no sensor but those of {', '.join(threat.attacked)} is attacked",
        threat.worst is not None and f"only if at most {threat.worst} sensors are attacked",
        threat.shift and f"also under a shift of {threat.shift:g}",
    ]
    return "".join(f"; {part}" for part in parts if part)


def failure(name: str, error: Exception, *, as_json: bool) -> None:
    """Reports one bad item of a batch. In JSON it gets a line too, so that lines and items still match."""
    say(f"Error: {name}: {error}", err=True)
    if as_json:
        click.echo(json.dumps({"input": name, "error": str(error)}))


def wrote(out: object) -> None:
    say(f"Wrote {out}")


def accuracies(radii: Iterable[float], rows: Mapping[str, Iterable[float]]) -> None:
    """Prints a table of certified accuracy at radii in sigmas."""
    from sensecert.evaluation.tables import Table, percents

    lines = [[name, *percents(row)] for name, row in rows.items()]
    click.echo(Table(["radius / sigma", *map("{:g}".format, radii)], lines).text())


def interval(bounds: Marginal) -> str:
    ends = f"[{_round(bounds.lower, 10, ROUND_FLOOR)}, {_round(bounds.upper, 10, ROUND_CEILING)}]"
    return ends if bounds.exact else f"{ends}, not exact"


def round_down(value: float) -> str:
    """Rounding to nearest could print more than was proved."""
    return _round(value, 4, ROUND_FLOOR)


def round_up(value: float) -> str:
    """For an upper bound, which must still be one when printed."""
    return _round(value, 4, ROUND_CEILING)


def _round(value: float, places: int, direction: str) -> str:
    return f"{Decimal(repr(value)).quantize(Decimal(10) ** -places, direction):f}"


def _explain(explanation: RadiusExplanation) -> Iterator[str]:
    for change in explanation.corrections:
        yield f"  the rules corrected {_changed(change)}"
    yield f"  closest rival: {explanation.rival or 'none'}"
    for change in explanation.differences:
        yield f"  it changes {_changed(change)}{', by replacing it' * change.replaced}"
    for witness in explanation.corner[:SHOWN]:
        if witness.cost > 0:
            end = "high" if witness.high else "low"
            yield f"  {witness.atom} at its {end} end costs {witness.cost:.2f} of the lead"
    for tension in explanation.tensions[:SHOWN]:
        yield f"  in tension ({tension.strength:.2g}): {tension.place}: {tension.text}"


def _changed(change: Change) -> str:
    before, after = (", ".join(atoms) or "no atom" for atoms in (change.before, change.after))
    return f"part {change.part} from {before} to {after}"
