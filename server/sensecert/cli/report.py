"""Results as text, for people and for programs."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping

import click

from sensecert.files.printing import printable, round_down, round_up
from sensecert.results import Certificate, Change, Level, Marginal, RadiusExplanation
from sensecert.storage import write_certificate
from sensecert.threat import EVERY_SENSOR

SHOWN = 5
LABEL_WIDTH = 16
MANY_CHANGED = 0.15  # a share of labels that noise seldom changes if the models were trained with it
HARDEN = "If the models were trained without noise, `sensecert harden` mends that, with no labels."


def say(*lines: str, err: bool = False) -> None:
    """Prints lines that may hold users' names, with their control characters escaped."""
    click.echo("\n".join(map(printable, lines)), err=err)


class Rows:
    """Prints certificates as lines of JSON, or as the rows of a table whose header comes with the first."""

    def __init__(self, names: Iterable[object], labels: Iterable[str], *, as_json: bool) -> None:
        self._width = max(len(printable(name)) for name in ("input", *names))
        self._label_width = max([LABEL_WIDTH, *(len(printable(label)) for label in labels)])
        self._as_json, self._headed = as_json, False
        self._changed: list[bool] = []

    def show(self, name: str, c: Certificate, clean_label: str | None = None) -> None:
        if self._as_json:
            click.echo(write_certificate(c, input=name, clean_label=clean_label))
            return
        if not self._headed:
            self._headed, self._label_width = True, max(self._label_width, len(printable(c.leader)))
            titles = f"{self._start('input', 'label', 'radius')}{'samples':>10}{'seconds':>9}"
            say(titles + "  grey levels" * (c.grey_levels is not None))
        grey = "" if c.grey_levels is None else f"{round_down(c.grey_levels, 2):>13}"
        figures = f"{c.samples:>10,}{c.seconds:>9.3f}{grey}"
        verdict = f"  {c.abstention.message}" if c.abstention else _verdict(c, c)
        verdict += f": {c.refusal}" if c.refusal and not c.abstention else ""
        say(self._answer(name, c, c) + figures + verdict, *self._below(c))
        self._changed.append(clean_label not in (None, c.label))
        if self._changed[-1]:
            say(f'  differs from the clean answer: on the input as it is, the models say "{clean_label}"')

    def advise(self) -> None:
        if sum(self._changed) > MANY_CHANGED * len(self._changed):
            say(HARDEN)

    def _below(self, c: Certificate) -> Iterator[str]:
        if c.mask and not c.abstention:
            shares = (f"{name or '(abstains)'} {share:.1%}" for name, share in c.mask.shares().items())
            yield from textwrap.wrap(", ".join(shares), 100, initial_indent="  ", subsequent_indent="  ")
        for level in c.levels:
            yield f"{self._answer('', c, level)}  ({level.name}){_verdict(c, level)}"
        if c.radii and c.label is not None:
            reaches = (f"{each.input} alone within {round_down(each.radius)}" for each in c.radii)
            yield f"  {', or '.join(reaches)}"
        if c.threat != EVERY_SENSOR:  # the row alone would then say too much, or too little
            yield from textwrap.wrap(c.statement, 100, initial_indent="  ", subsequent_indent="  ")
        if c.explanation:
            yield from _explain(c.explanation)

    def _answer(self, name: str, c: Certificate, of: Certificate | Level) -> str:
        radius = "-" if c.threat.edit and not of.radius else round_down(of.radius)
        return self._start(name, "(a mask)" if c.mask and not c.abstention else of.label, radius)

    def _start(self, name: str, label: str | None, radius: str) -> str:
        return answer(name, self._width, label, radius, self._label_width)


def answer(name: str, width: int, label: str | None, radius: str, label_width: int = LABEL_WIDTH) -> str:
    """The first three columns of a row."""
    return f"{printable(name):<{width}}  {printable(label or '(abstains)'):<{label_width}} {radius:>7}"


def _verdict(c: Certificate, of: Certificate | Level) -> str:
    short = "  not certified" if c.threat.edit else "  short of the requested radius"
    return {None: "", True: "  holds", False: short}[of.certified]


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
    ends = f"[{round_down(bounds.lower, 10)}, {round_up(bounds.upper, 10)}]"
    return ends if bounds.exact else f"{ends}, not exact"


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
