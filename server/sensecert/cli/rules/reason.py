"""`sensecert reason`."""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from importlib.resources import files
from pathlib import Path
from typing import TYPE_CHECKING, Any, TextIO

import click

from sensecert.cli import options, report
from sensecert.errors import InvalidRequestError, as_invalid_request
from sensecert.files.printing import printable
from sensecert.files.text import json_lines, read_text
from sensecert.results import Marginal
from sensecert.threat import Threat

if TYPE_CHECKING:
    from sensecert.certification.from_intervals import AtomIntervals, Question
    from sensecert.pipeline.load import Pipeline
    from sensecert_reasoning import RuleSource


@click.command()
@click.argument("rules", type=options.PATH)
@click.option(
    "--intervals",
    type=options.TEXT_FILE,
    required=True,
    help="A JSON Lines file of the sensors' intervals, or - for standard input.",
)
@click.option("--query", required=True, metavar="FORMULA", help="The formula whose probability to bound.")
@click.option("--evidence", type=options.PATH, help="A file of known facts, one ground literal on each line.")
@click.option(
    "--dialect",
    type=click.Choice(["sensecert", "alchemy", "tuffy", "probcog", "pracmln", "prac", "psl"]),
    help="The tool that the rules were written for, where their syntax does not show it.",
)
@click.option("--psl", is_flag=True, help="Read the rules as soft logic, and bound a truth value.")
@click.option(
    "--tie", type=float, help="With --psl, the weight that ties an atom to its sensor; by default 1."
)
@click.option(
    "--sigmas",
    default=0.0,
    help="Widen the intervals for an attack of this L2 radius, as a multiple of sigma.",
)
@options.threat
@click.option(
    "--method",
    type=click.Choice(["exact", "grid", "random", "gradient"]),
    default="exact",
    help="How to compute the bound. All but exact use the paper's Algorithm 1, which is looser.",
)
@options.as_json
def reason(
    rules: Path,
    intervals: TextIO,
    evidence: Path | None,
    dialect: str | None,
    psl: bool,
    tie: float | None,
    as_json: bool,
    **given: Any,
) -> None:
    """Bound the probability of a formula under RULES: a rules file, a Bayesian tree (.toml) or a pipeline.

    Each line of the intervals, such as {"stop": [0.4, 0.7], "red": 0.9}, gets one answer. An atom with no
    interval is decided by the rules alone. If the evidence names a predicate and the query does not, that
    predicate's unlisted atoms are false.
    """
    from sensecert.certification.from_intervals import Question, checked

    source = _source(rules, evidence, dialect, psl, tie)
    question = options.take(given, Question, threat=options.take(given, Threat))
    answers: dict[int, Marginal | InvalidRequestError] = {}
    alike: defaultdict[frozenset[str], dict[int, AtomIntervals]] = defaultdict(dict)
    for number, parse in json_lines(intervals):
        try:
            row = checked({name: _interval(name, value) for name, value in parse().items()})
            alike[frozenset(row)][number] = row
        except InvalidRequestError as error:
            answers[number] = error
    for rows in alike.values():
        answers.update(zip(rows, _answer(source, list(rows.values()), question), strict=True))

    faults = {str(answer) for answer in answers.values() if not isinstance(answer, Marginal)}
    if len(faults) == 1 and not any(isinstance(answer, Marginal) for answer in answers.values()):
        raise InvalidRequestError(f"{intervals.name}:{min(answers)}: {faults.pop()}")
    for number, answer in sorted(answers.items()):
        if isinstance(answer, Marginal):
            text = f"P({printable(question.query)}) in {report.interval(answer)}"
            click.echo(json.dumps(vars(answer)) if as_json else text)
        else:
            report.failure(f"{intervals.name}:{number}", answer, as_json=as_json)
    if faults:
        raise SystemExit(1)


def _source(
    rules: Path, evidence: Path | None, dialect: str | None, psl: bool, tie: float | None
) -> "RuleSource | Pipeline":
    from sensecert_reasoning import Evidence, RuleSource, other_reading, parse_program, read_evidence

    is_pipeline = rules.is_dir() or (
        not rules.exists() and (files("sensecert") / "bundled" / str(rules)).is_dir()
    )
    bayes = rules.suffix == ".toml"
    if (evidence or dialect) and (is_pipeline or bayes):
        raise InvalidRequestError(f"--{'evidence' if evidence else 'dialect'} goes with a rules file")
    if psl and (is_pipeline or bayes):
        raise InvalidRequestError("--psl goes with a rules file; a pipeline names its own reasoner")
    text, facts = "" if is_pipeline else read_text(rules), Evidence()
    if not (is_pipeline or bayes):
        with as_invalid_request():  # read now, so that their errors are not blamed on a line of intervals
            program = parse_program(text, str(rules), dialect, folder=rules.parent, may_be_psl=psl or None)
            facts = read_evidence(evidence) if evidence else facts
            program.check(facts)
        psl = psl or "psl" in program.dialects
        is_ours = program.predicates and "sensecert" in program.dialects
        if is_ours and not dialect and (doubt := other_reading(text, str(rules))):
            click.echo(f"Note: {doubt}; it is read as sensecert's, unless you pass --dialect", err=True)
    if tie is not None and not psl:
        raise InvalidRequestError("--tie goes with --psl")
    if is_pipeline:
        from sensecert.pipeline.load import load_pipeline

        return load_pipeline(rules)
    return RuleSource(
        text,
        str(rules),
        "bayes" if bayes else "psl" if psl else "mln",
        constants=tuple((name, tuple(listed)) for name, listed in facts.constants.items()),
        evidence=tuple(facts.items()),
        tie=tie,
        dialect=dialect,
        folder=rules.parent,
    )


def _interval(name: str, value: object) -> Sequence[float]:
    ends: list[Any] = value if isinstance(value, list) else [value, value]
    if len(ends) != 2 or not all(type(end) in (int, float) for end in ends):
        raise InvalidRequestError(f"{name!r} has {json.dumps(value)}; expected [low, high] or one number")
    return ends


def _answer(
    source: "RuleSource | Pipeline", rows: "list[AtomIntervals]", question: "Question"
) -> Iterator[Marginal | InvalidRequestError]:
    """Answers all rows as one batch. If some contradict the rules, it halves the batch to find which."""
    from sensecert.certification.from_intervals import reason

    try:
        yield from reason(source, rows, question)
    except InvalidRequestError as error:
        by_row = len(rows) > 1 and any(low == 1 or high == 0 for row in rows for low, high in row.values())
        try:
            if by_row:
                reason(source, [dict.fromkeys(rows[0], (0.5, 0.5))], question)
        except InvalidRequestError:
            by_row = False
        if by_row:
            yield from _answer(source, rows[: len(rows) // 2], question)
            yield from _answer(source, rows[len(rows) // 2 :], question)
        else:
            yield from [error] * len(rows)
