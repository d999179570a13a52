import itertools
import json

import numpy as np
from click.testing import CliRunner

from sensecert_export.recipes.stock import experiment as stock
from sensecert_export.recipes.stock.news import generate
from sensecert_export.recipes.stock.sensors import Sensors


def brute_force(readings, truth, shift, *, rules):
    """Every consistent reading of the articles, at every corner of the shifted box."""
    atoms = list(readings)
    numbers = {
        kind: {atom: float(atom[len(kind) + 1 : -1]) for atom in atoms if atom.startswith(kind)}
        for kind in ("Previous", "Close", "Change")
    }
    worlds, answers = [], []
    for *chosen, rose in itertools.product(*(each.items() for each in numbers.values()), (True, False)):
        names, (old, new, change) = zip(*chosen, strict=True)
        if not rules or (rose == (new > old) and abs(100 * abs(new - old) / old - change) <= 0.1):
            worlds.append([atom in names or (atom == "rise" and rose) for atom in atoms])
            answers.append((new, change, rose))
    corners = np.array(list(itertools.product(*((p - shift, p + shift) for p in readings.values()))))
    believed = stock.DOUBT + (1 - 2 * stock.DOUBT) * corners.clip(0, 1)
    mass = np.exp(np.log(believed / (1 - believed)) @ np.array(worlds).T)
    for given, true in zip(
        np.array(answers).T, (float(truth.close), float(truth.change), truth.rose), strict=True
    ):
        own = mass[:, given == true].sum(axis=1)
        yield all(
            (own > mass[:, given == rival].sum(axis=1) * (1 + 1e-9)).all() for rival in set(given) - {true}
        )


def test_the_certificates_match_brute_force():
    articles = generate(13, seed=1)
    sensors, seen = Sensors.train(articles[:90]), set()
    for before, today in zip(articles[90:108], articles[99:], strict=True):
        readings = sensors.read(before, today)
        for program, rules in ((stock.WITH_RULES, True), (stock.WITHOUT_RULES, False)):
            expected = [list(brute_force(readings, today, shift, rules=rules)) for shift in stock.SHIFTS]
            assert stock.certified(program, readings, today).T.tolist() == expected
            seen |= {(rules, all(expected[-1]))}
    assert seen == {(True, True), (True, False), (False, False)}


def test_the_command_says_everywhere_that_the_news_is_generated(tmp_path):
    line = ["--out", str(tmp_path / "out"), "--training-days", "20", "--test-days", "2"]
    assert stock.NOTICE in CliRunner().invoke(stock.command, line).stdout
    for path in (tmp_path / "out").iterdir():
        assert "generated" in path.read_text().lower()
    summary = json.loads((tmp_path / "out" / "summary.json").read_text())
    assert (summary["training_articles"], summary["test_articles"]) == (180, 18)
    assert "already exists" in CliRunner().invoke(stock.command, line).stderr
