"""A summary in words and tables."""

from collections.abc import Iterator

from sensecert.evaluation.summary import Scores, Summary
from sensecert.evaluation.tables import Table, escaped, percents
from sensecert.evaluation.variants import ALONE, KNOWLEDGE


def as_text(summary: Summary) -> str:
    return "\n\n".join(part if isinstance(part, str) else part.text() for part in _parts(summary))


def as_markdown(summary: Summary) -> str:
    parts = (escaped(part) if isinstance(part, str) else part.markdown() for part in _parts(summary))
    return "\n\n".join([f"# Evaluation of {escaped(summary.pipeline)}", *parts]) + "\n"


def _parts(summary: Summary) -> Iterator[str | Table]:
    radii, variants = [f"{radius:g}" for radius in summary.radii], summary.variants
    yield (
        f"{summary.pipeline}, sigma {summary.sigma:g}: {summary.examples:,} examples, "
        f"{summary.samples:,} draws each, alpha {summary.alpha:g}."
    )
    ends = ["average radius", "abstains"]
    rows = [_row(name, scores) for name, scores in variants.items()]
    yield Table(["certified accuracy %, at radius", *radii, *ends], rows)
    rows = [[name, *percents(scores.ratio)] for name, scores in variants.items()]
    yield Table(["certified ratio %, at radius", *radii], rows)

    main = [name for name in (KNOWLEDGE, ALONE) if name in variants]
    rows = [[f"{name}, 95% interval", *_intervals(variants[name])] for name in main]
    for name, counts in ((KNOWLEDGE, summary.only_with_knowledge), (ALONE, summary.only_alone)):
        if counts:
            rows.append([f"examples won by {name.removeprefix('with ')}", *map(str, counts)])
    yield Table(["sampling error, at radius", *radii], rows)

    for name in main:
        rows = [_row(f"{truth} ({by[name].examples:,})", by[name]) for truth, by in summary.classes.items()]
        yield Table([f"accuracy % by class, {name}", *radii, *ends], rows)
    if ALONE not in variants:
        yield "Some classes have no sensor of their own, so there is no class sensor to compare with."
    if summary.failures:
        yield f"Counted as wrong, for want of a certificate: {len(summary.failures):,}."
        yield "\n".join(f"- {failure['input']}: {failure['error']}" for failure in summary.failures)


def _row(name: str, scores: Scores) -> list[str]:
    return [name, *percents(scores.accuracy), f"{scores.average_radius:.3f}", f"{scores.abstentions:,}"]


def _intervals(scores: Scores) -> Iterator[str]:
    return map("{}-{}".format, percents(scores.accuracy_low), percents(scores.accuracy_high))
