"""The words are part of the stored format, so these tests spell them out."""

import json
import math
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

from sensecert import Certifier, Threat
from sensecert.certification.issuing.statement import in_grey_levels, statement
from sensecert.certification.verify import faults_in
from sensecert.cli import main
from sensecert.cli.report import Rows
from sensecert.inputs import InputSpec
from sensecert.results import Ball, InputRadius, Level

STOP = Path(__file__).parents[3] / "examples/stop.png"
SMOOTHED = (
    " This is about the smoothed pipeline roadsign, which decides from noisy copies of the input, and not "
    "about one clean pass. Sampling gives a false certificate with probability at most 0.001."
)
HOLDS = (
    'The label "stop" holds for every input within an L2 distance of 0.2499 of this one. '
    "That is a root-mean-square change of 1.15 grey levels, out of 255."
)
DECODED = " These changes are made to the decoded image of 32 x 32 pixels, after any resizing."
REST = "and the others see the input as it is."


@pytest.fixture(scope="module")
def made():
    with Certifier("roadsign", workers=1) as certifier:
        return certifier.certify(STOP, samples=200), certifier.pipeline


def test_a_certificate_has_its_time_its_grey_levels_and_its_statement(made):
    c, pipeline = made
    assert 0 <= (datetime.now(UTC) - datetime.fromisoformat(c.time)).total_seconds() < 600
    assert 0 <= 255 * c.radius / math.sqrt(3 * 32 * 32) - c.grey_levels < 1e-4
    assert (c.statement, faults_in(c, pipeline)) == (statement(c, pipeline), [])


def test_only_an_image_with_a_range_has_grey_levels():
    assert in_grey_levels(8.001, InputSpec((8, 8), (0, 255))) == 1.0001
    assert in_grey_levels(1, InputSpec((4, 4, 1), (-1, 1))) == pytest.approx(255 / 8, abs=2e-4)
    assert in_grey_levels(1, InputSpec((64,), (0, 1))) is in_grey_levels(1, InputSpec((8, 8), None)) is None


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({}, HOLDS),
        ({"label": None, "radius": 0.0}, "No label is proved, so the pipeline abstains."),
        (
            {"requested_radius": 0.2499999, "certified": False},
            f"{HOLDS} The requested radius of 0.2499999 is not proved.",
        ),
        (
            {"threat": Threat(0.1234567, worst=1)},
            f"{HOLDS} This holds only if at most 1 sensor is attacked, {REST} "
            "Each attacked sensor's probabilities may also be shifted by up to 0.1234567.",
        ),
        (
            {"query": "red v blue", "label": "false"},
            HOLDS.replace('The label "stop"', 'The verdict that "red v blue" is false'),
        ),
        (
            {
                "label": None,
                "threat": Threat(attacked=("red",)),
                "levels": (Level("group", "limit", 0.59999, None), Level("shape", None, 0, None)),
            },
            'No label is proved. At the level group, the label "limit" holds within an L2 distance of '
            "0.5999. At the level shape, no label is proved. "
            f"This holds only if no sensor but those of red is attacked, {REST}",
        ),
        (
            {"threat": Threat(rotate=1), "certified": True},
            'The label "stop" holds under every bilinear turn about the centre of up to 1 degree either way, '
            f"with the edges repeated.{DECODED}",
        ),
        (
            {"threat": Threat(gain=(0.7, 1.4)), "certified": False, "requested_radius": 0.1},
            'The label "stop" is given to this input, but is not proved to hold under every gain from 0.7 '
            "to 1.4, which multiplies each value and clips it to the input's range, followed by any change "
            f"within an L2 distance of 0.1.{DECODED}",
        ),
        (
            {"threat": Threat(translate=2), "label": None, "certified": False},
            "No label is proved under every shift of up to 2 whole pixels along each axis, with the edges "
            f"repeated.{DECODED}",
        ),
    ],
)
def test_the_statement_says_what_the_fields_say(made, fields, words):
    c, pipeline = made
    assert statement(replace(c, **{"radius": 0.24999} | fields), pipeline) == words + SMOOTHED


def test_a_statement_names_double_masking_and_the_most_probable_world(made):
    c, pipeline = made
    group = Level("group", "limit", 0, True)
    assert statement(replace(c, threat=Threat(sticker=5), certified=False, levels=(group,)), pipeline) == (
        'The label "stop" is given to this input, but is not proved to hold under any content in any one '
        'square of 5 x 5 pixels. At the level group, the label "limit" holds under the same changes.'
        f"{DECODED} This is about double masking with roadsign for squares of that size, which decides from "
        "copies of the image with parts masked out, and not about the smoothed pipeline or one clean pass. "
        "It rests on no samples."
    )
    words = statement(replace(c, threat=Threat(worst=2)), replace(pipeline, decides_by_world=True))
    assert "even if any 2 of the input's parts are wholly replaced, while the rest moves within" in words
    assert "which reads the most probable world from noisy copies" in words


def test_a_gain_is_not_called_brightness_unless_black_is_zero(made):
    def words(spec):
        return statement(replace(made[0], threat=Threat(gain=(0.5, 2))), replace(made[1], input=spec))

    assert "8 x 6 pixels, after any resizing. Black is -1 there" in words(InputSpec((8, 6, 3), (-1, 1)))
    assert "brightness" not in words(InputSpec((64,), (-1, 1))) + words(InputSpec((8, 6), None))


def test_a_statement_gives_each_named_inputs_reach(made):
    words = statement(replace(made[0], radius=0.24999), replace(made[1], sigmas={"a": 0.25, "b": 5.0}))
    assert "It also holds if just one of the named inputs moves: a by 0.2499, or b by 4.999" in words


def test_a_statement_or_grey_levels_that_say_more_are_invalid(made):
    c, pipeline = made
    assert "statement" in faults_in(replace(c, statement=c.statement + " Stickers too."), pipeline)[0]
    assert "grey levels" in faults_in(replace(c, grey_levels=c.grey_levels + 1e-4), pipeline)[0]
    assert "statement" in faults_in(replace(c, requested_radius=9.0, certified=False), pipeline)[0]


@pytest.mark.parametrize(
    ("fields", "fault"),
    [
        ({"method": "clopper-pearson"}, "grid"),
        ({"refusal": "no"}, "without a threat"),
        ({"balls": (Ball((9.0,), (5.0,), 1, (1.0,), 0.1),)}, "without a threat"),
    ],
)
def test_evidence_of_another_kind_of_certificate_is_invalid(made, fields, fault):
    assert fault in faults_in(replace(made[0], **fields), made[1])[0]


def test_the_command_line_shows_grey_levels_and_any_unusual_terms():
    def lines(*words):
        words = ["certify", "roadsign", str(STOP), "--samples", "200", "--workers", "1", *words]
        return CliRunner().invoke(main, words).stdout.splitlines()

    header, row = lines()
    assert header.endswith("grey levels")
    assert float(row.split()[-1]) == pytest.approx(4.6 * float(row.split()[2]), abs=0.02)
    assert "only if at most 2 sensors are attacked" in " ".join(map(str.strip, lines("--worst", "2")[2:]))
    assert "only if at most 2" in json.loads(lines("--worst", "2", "--json")[0])["statement"]


def test_rows_line_up_under_long_labels_and_show_each_inputs_radius(made, capsys):
    c, long = replace(made[0], radius=0.5), "end_of_no_passing_for_lorries"
    rows = Rows(["a.png", "longer.png"], ["stop", long], as_json=False)
    rows.show("a.png", c)
    rows.show("longer.png", replace(c, label=long, radii=(InputRadius("a", 0.5), InputRadius("b", 2))))
    header, first, second, radii = capsys.readouterr().out.splitlines()
    assert header.index("radius") == first.index("0.5000") == second.index("0.5000")
    assert radii == "  a alone within 0.5000, or b alone within 2.0000"
