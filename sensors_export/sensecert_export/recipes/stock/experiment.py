"""What stays provable of a day's close, change and direction when every sensor is shifted by C_S."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from importlib.resources import files
from pathlib import Path

import click
import numpy as np
from scipy.special import ndtri

from sensecert.errors import InvalidRequestError, SensecertError
from sensecert.evaluation.tables import Table, percents
from sensecert.files.folders import require_free, staged_folder
from sensecert.files.printing import printable
from sensecert_export.recipes.stock.news import COMPANIES, Article, generate
from sensecert_export.recipes.stock.sensors import Sensors
from sensecert_reasoning import (
    MarkovNetwork,
    Program,
    Trust,
    attack_region,
    canonical_atom,
    parse_program,
    widened,
)
from sensecert_reasoning.arrays import Bools

SHIFTS = (0.0, 0.1, 0.5, 0.9, 1.0)
TRAINING_DAYS = 400
TEST_DAYS = 60
# No sensor is believed outright. Otherwise a shift to probability 0 could contradict the hard rules.
DOUBT = 0.02
NOTICE = "Generated news and prices: no company, article or figure is real."

WITH_RULES = parse_program((files(__package__) / "rules.mln").read_text("utf-8"), "rules.mln")
# The first rule only says that the stock rose or fell.
WITHOUT_RULES = replace(WITH_RULES, statements=WITH_RULES.statements[:1])
QUESTIONS = ("close", "change", "direction")


@dataclass(frozen=True)
class Result:
    data: str
    seed: int
    training_articles: int
    test_articles: int
    shifts: tuple[float, ...]
    accuracy: dict[str, dict[str, list[float]]]  # by method and question, a share for each shift

    @property
    def table(self) -> Table:
        rows = [
            [f"{question}, {method}", *percents(by_question[question])]
            for question in ("all three", *QUESTIONS)
            for method, by_question in self.accuracy.items()
        ]
        return Table(
            ["certified accuracy % on generated news, at C_S", *map("{:g}".format, self.shifts)], rows
        )


def run(
    out: Path, *, seed: int = 0, training_days: int = TRAINING_DAYS, test_days: int = TEST_DAYS
) -> Result:
    """Trains on the earlier days, certifies the later ones, and writes the news and the result to `out`."""
    if min(training_days, test_days) < 1:
        raise InvalidRequestError("training and testing each need at least one day")
    require_free(out)
    # One day lies between the two, since a test article is read together with the day before it.
    articles, step = generate(training_days + 1 + test_days, seed), len(COMPANIES)
    training, later = articles[: training_days * step], articles[training_days * step :]
    sensors = Sensors.train(training)
    cases = [(sensors.read(before, today), today) for before, today in zip(later, later[step:], strict=False)]

    accuracy = {}
    for method, program in (("without rules", WITHOUT_RULES), ("with rules", WITH_RULES)):
        proved = np.array([certified(program, *case) for case in cases])
        shares = [proved.all(axis=1).mean(axis=0).tolist(), *proved.mean(axis=0).tolist()]
        accuracy[method] = dict(zip(("all three", *QUESTIONS), shares, strict=True))
    result = Result(NOTICE, seed, len(training), len(cases), SHIFTS, accuracy)

    news = "".join(json.dumps({"generated": True, **asdict(article)}) + "\n" for article in articles)
    with staged_folder(out) as folder:
        (folder / "generated-news.jsonl").write_text(news, "utf-8")
        (folder / "summary.json").write_text(json.dumps(asdict(result), indent=2) + "\n", "utf-8")
        (folder / "summary.md").write_text(
            f"# Stock task\n\n{NOTICE}\n\n{result.table.markdown()}\n", "utf-8"
        )
    return result


def certified(program: Program, readings: Mapping[str, float], truth: Article) -> Bools:
    """[questions, shifts]: whether the true answer is the most probable however the sensors are shifted."""
    atoms = list(readings)
    network = MarkovNetwork(program.ground(sensed=atoms), atoms)
    trust = Trust(*(np.full(len(atoms), value) for value in (1.0, DOUBT, 1 - DOUBT)))
    probits = ndtri([list(readings.values())] * 2)
    regions = [attack_region(probits, widened(probits, 0), trust, shift=shift) for shift in SHIFTS]

    proved = []
    for answer, choices in (
        (f"Close({truth.close})", [atom for atom in atoms if atom.startswith("Close")]),
        (f"Change({truth.change})", [atom for atom in atoms if atom.startswith("Change")]),
        ("rise" if truth.rose else "fall", ["rise", "fall"]),
    ):
        label = choices.index(canonical_atom(answer))
        if len(choices) == 1:
            proved.append([True] * len(SHIFTS))
            continue
        decision = network.decision(choices)
        proved.append([float(decision.margin(label, region, sign_only=True).value) > 0 for region in regions])
    return np.array(proved)


@click.command("stock", short_help="The stock task, on generated news.")
@click.option("--out", required=True, type=click.Path(path_type=Path), help="A new folder for the result.")
@click.option("--seed", default=0, help="Chooses the generated prices and news.")
@click.option("--training-days", default=TRAINING_DAYS, help="Days to train on, nine articles each.")
@click.option("--test-days", default=TEST_DAYS, help="Later days to report on.")
def command(out: Path, **settings: int) -> None:
    """Train three text sensors on generated news, and certify them under shifts with and without rules."""
    try:
        result = run(out, **settings)
    except SensecertError as error:
        raise click.ClickException(str(error)) from None
    click.echo(
        f"{NOTICE}\nTrained on {result.training_articles:,} articles, tested on {result.test_articles:,}."
    )
    click.echo(f"{result.table.text()}\nWrote {printable(out)}")
