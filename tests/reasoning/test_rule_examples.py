import json
import re
from pathlib import Path

import numpy as np
import pytest

from sensecert_reasoning import Box, MarkovNetwork, read_program


@pytest.mark.parametrize("name", ["primatenet", "words", "stock"])
def test_the_rules_overrule_a_fooled_sensor_with_exact_bounds(name):
    folder = Path(__file__).parents[2] / "examples" / name
    [query] = re.findall(r"--query '(.*)'", (folder / "README.md").read_text())
    rows = [json.loads(line) for line in (folder / "intervals.jsonl").read_text().splitlines()]
    sensed = list(rows[0])
    low, high = np.array([[row[atom] for atom in sensed] for row in rows]).transpose(2, 0, 1)
    network = MarkovNetwork(read_program(folder / "rules.mln").ground(sensed=sensed), sensed)
    bounds = network.bounds(query, Box.from_probabilities(low, high))
    assert bounds.exact.all()
    assert (bounds.lower > 0.5).all()
