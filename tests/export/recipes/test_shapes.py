import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from PIL import Image

from sensecert import Certifier
from sensecert.cli import main
from sensecert.errors import DatasetError, InvalidRequestError
from sensecert_export.recipes.shapes import Parser, experiment
from sensecert_export.recipes.shapes.examples import Examples
from sensecert_export.recipes.shapes.learning import learn_new_concept
from sensecert_export.recipes.shapes.network import OFFSETS, ModuleNetwork
from sensecert_export.recipes.shapes.programs import MAX_MODULES, Program
from sensecert_export.tiles.training import cut

ROOT = Path(__file__).parents[3]
COLOURS = ("red", "green", "blue")
RELATIONS = {"above": (-1, 0), "left_of": (0, -1), "right_of": (0, 1)}
TAUGHT = [
    "red red",
    "green blue",
    "red above green",
    "blue above red",
    "green left_of red",
    "green right_of green",
    "blue left_of green",
    "red right_of blue",
    "red above above red",
    "green left_of above blue",
]
UNSEEN = ["blue above green", "red left_of right_of red", "green above left_of red"]


def generated(questions, each, seed=0):
    """Arrays as SHAPES has them, for scenes of plain coloured cells. The answers are worked out with sets."""
    random, rows = np.random.default_rng(seed), []
    for question, _ in product(questions, range(each)):
        (first, *relations, last), grid = question.split(), random.integers(4, size=(3, 3))
        subjects, cells = ({*map(tuple, np.argwhere(grid == COLOURS.index(c)))} for c in (first, last))
        program = last
        for relation in reversed(relations):
            dy, dx = RELATIONS[relation]
            cells = {(y + dy, x + dx) for y, x in cells} & set(product(range(3), repeat=2))
            program = f"({relation} {program})"
        image = (255 * np.eye(4, 3)[grid]).astype(np.uint8).repeat(10, 0).repeat(10, 1)
        words = f"is a {first} shape {' '.join(relations).replace('_', ' ')} a {last} shape"
        rows.append((image, words, f"(is {first} {program})", bool(subjects & cells)))
    return dict(
        zip(
            ("images", "questions", "programs", "answers"),
            map(np.array, zip(*rows, strict=True)),
            strict=True,
        )
    )


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shapes")
    np.savez(folder / "train.npz", **generated(TAUGHT, 60))
    np.savez(folder / "test.npz", **generated(UNSEEN, 8, seed=1))
    line = f"recipe shapes {folder}/train.npz {folder}/test.npz --out {folder}/run --steps 80 --samples 100"
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(experiment, "SHOTS", (40,))
        patch.setattr(experiment, "REPEATS", 1)
        result = CliRunner().invoke(main, [*line.split(), "--workers", "1"], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return folder / "run"


def test_the_recipe_certifies_answers_to_questions_that_it_never_saw(run):
    summary = json.loads((run / "summary.json").read_text())
    assert summary["parsed"] == summary["test_questions"] == len(UNSEEN)
    assert summary["certified"]["modules"][:3] == [1, 1, 1]
    assert summary["certified"]["blue from 40 examples"][0] == 1
    assert 0 < summary["certified"]["no program"][0] < 1
    # So few draws cannot prove the largest radius.
    assert [shares[-1] for shares in summary["certified"].values()] == [0, 0, 0]


def test_the_certified_formula_agrees_with_the_executor(run, tmp_path):
    network = ModuleNetwork(COLOURS, list(RELATIONS))
    with torch.no_grad():
        network.offsets[range(3), [*map(OFFSETS.index, RELATIONS.values())]] = 20
    random = np.random.default_rng(2)
    questions = [
        " ".join([random.choice(COLOURS), *random.choice(list(RELATIONS), length), random.choice(COLOURS)])
        for length in (0, 1, 1, 1, 2, 2, 3, MAX_MODULES - 3, 0)
    ]
    np.savez(tmp_path / "random.npz", **generated(questions, 4, seed=3))
    examples = Examples.load(tmp_path / "random.npz")
    programs = [*examples.programs[:-4], *[Program.read("(is (above red) (left_of (is blue blue)))")] * 4]
    yes = network.execute(programs, cut(examples.scenes, (3, 3)).mean((3, 4)), settled=False)
    assert (yes[:-4] - examples.answers[:-4].float()).abs().max() < 1e-4
    with Certifier(run / "shapes", workers=1) as certifier:
        labels = [
            certifier.certify(scene.numpy(), samples=50, query=program.query).label
            for scene, program in zip(examples.scenes, programs, strict=True)
        ]
    assert labels == ["true" if each > 0.5 else "false" for each in yes]
    assert set(labels) == {"true", "false"}


def test_an_answer_with_two_witnesses_holds_further(run):
    query = Parser.load(run / "shapes").parse("Is a red shape above a green shape?").query
    scene, radii = np.zeros((3, 30, 30), np.float32), []
    with Certifier(run / "shapes", workers=1) as certifier:
        for columns in (slice(0, 10), slice(20, 30)):
            scene[0, :10, columns] = scene[1, 10:20, columns] = 1
            radii.append(certifier.certify(scene, samples=100, query=query).radius)
    assert radii[1] == pytest.approx(2**0.5 * radii[0], rel=0.03) != 0


def test_the_example_asks_in_words(run, monkeypatch, capsys):
    (block,) = re.findall(r"(?s)```py\n(.*?)```", (ROOT / "examples/shapes/README.md").read_text())
    scene = np.zeros((30, 30, 3), np.uint8)
    scene[:10, :10, 1] = scene[:10, 10:20, 0] = 255
    monkeypatch.chdir(run.parent)
    Image.fromarray(scene).save("scene.png")
    exec(block.replace("10_000", "100"), {})
    program, answer = capsys.readouterr().out.splitlines()
    assert program in block
    assert answer.startswith("true 0.")


def test_a_new_concept_leaves_the_old_ones_as_they_were(run):
    known, few = ModuleNetwork(COLOURS[:2], list(RELATIONS)).eval(), Examples.load(run.parent / "train.npz")
    cells, extended = torch.rand(20, 3, 10, 10), learn_new_concept(known, "blue", few.about("blue").sample(5))
    assert (known.concepts, extended.concepts) == (["red", "green"], list(COLOURS))
    torch.testing.assert_close(extended(cells)[:, :2], known(cells))


@pytest.mark.parametrize(("concept", "fault"), [("bleu", "blue"), ("green", "only those use left_of")])
def test_a_concept_that_cannot_be_held_back_is_refused(run, concept, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        experiment.Experiment(0.25, 1, 1, concept).run(
            run.parent / "train.npz", run.parent / "test.npz", run / "x"
        )


@pytest.mark.parametrize(
    ("question", "fault"),
    [
        ("is a red shape not above a blue shape", "unknown word 'not'"),
        ("is a shape above a red blue shape", "nothing like 'a shape'"),
        ("is a red shape above", "lacks an operand"),
        ("is a red shape above a blue shape above a red shape", "expected one combination"),
        ("", "found no module"),
        (f"is a red shape {'above ' * 5000} a red shape", "the limit is 8"),
    ],
    ids=range(6),
)
def test_a_question_that_is_not_understood_is_refused(run, question, fault):
    with pytest.raises(InvalidRequestError, match=fault):
        Parser.load(run / "shapes").parse(question)


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        ({"images": np.zeros((1, 32, 32, 3), np.uint8)}, "expected uint8"),
        ({"answers": ["no"]}, "answers must have one boolean"),
        ({"programs": ["(is red)"]}, "lacks an operand"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, change, fault):
    np.savez(tmp_path / "bad.npz", **generated(["red red"], 1) | change)
    with pytest.raises(DatasetError, match=f"bad.npz: .*{fault}"):
        Examples.load(tmp_path / "bad.npz")
