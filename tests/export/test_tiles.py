from itertools import product

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from sensecert import Certifier
from sensecert.cli import main
from sensecert.datasets import load_dataset
from sensecert.errors import InvalidRequestError
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import load_pipeline
from sensecert_export.losses import CrossEntropy
from sensecert_export.reading import Reading
from sensecert_export.recipes import sums
from sensecert_export.tiles import trainer
from sensecert_export.tiles.training import cut, explained
from sensecert_export.training import Training

PIPS = """\
row = {0, 1}
column = {0, 1}
pips = {0, 1, 2}
total = {0, ..., 4}
Pips(row, column, pips!)
Total(column, total!)
Pips(0, c, a) ^ Pips(1, c, b) => Total(c, a + b).
"""
LETTERS = 'place = {0, 1, 2}\nletter = {"a", B, 7}\nLetter(place, letter!)\nodd <=> Letter(0, 7).\n'


def write_pips(path, count=120):
    """Each 2 x 2 tile has as many lit pixels as pips. A label gives only each column's total."""
    pips = np.random.default_rng(0).integers(3, size=(count, 2, 2))
    tiles = 255 * (np.arange(4).reshape(2, 2) < 2 * pips[..., None, None])
    images = tiles.transpose(0, 1, 3, 2, 4).reshape(count, 4, 4).astype(np.uint8)
    np.savez(path, images=images, labels=[f"{left} {right}" for left, right in pips.sum(1)])
    return pips


def run(folder, *options, rules=PIPS):
    (folder / "rules.mln").write_text(rules)
    usual = ["--rules", folder / "rules.mln", "--out", folder / "mine", "--sigma", 0.2, "--steps", 60]
    arguments = [folder / "pips.npz", *usual, "--batch", 64, *options]
    return CliRunner().invoke(main, ["train", *map(str, arguments)], catch_exceptions=False)


@pytest.mark.parametrize("seed", range(3))
def test_the_gradient_is_that_of_the_answers_log_probability_summed_over_worlds(seed):
    random = np.random.default_rng(seed)
    weight, (banned, favoured) = round(random.normal(), 2), random.integers(3, size=2)
    more = f"!Pips(0, 0, {banned}) v !Pips(1, 1, {banned}).\n{weight} Pips(0, 1, {favoured})\n"
    reading = Reading.of(PIPS + more, "Pips", "Total")
    worlds = [w for w in product(range(3), repeat=4) if not w[0] == w[3] == banned]
    answers = [(w[0] + w[2], w[1] + w[3]) for w in worlds]
    chosen = [answers[index] for index in random.integers(len(worlds), size=5)]
    logits = torch.tensor(3 * random.normal(size=(5 * 4, 2, 3)), requires_grad=True)

    logs = logits.log_softmax(-1).mean(1).view(5, 4, 3)
    scores = torch.stack([logs[:, range(4), w].sum(1) + weight * (w[1] == favoured) for w in worlds], dim=1)
    matching = torch.tensor([[answer == each for answer in answers] for each in chosen])
    expected = -scores.masked_fill(~matching, -torch.inf).logsumexp(1).mean() / 4

    true = [reading.answers.parse(f"{left}{right}") for left, right in chosen]
    given = torch.tensor([[atom in atoms for atom in reading.answers.atoms] for atoms in true])
    found = CrossEntropy()(explained(logits, logits, given, reading))
    torch.testing.assert_close(*(torch.autograd.grad(loss, logits)[0] for loss in (found, expected)))


def test_an_answer_that_is_the_tiles_values_labels_them_whatever_the_network_says():
    reading = Reading.of(LETTERS + "Letter(0, B) => Letter(1, B).\n", "Letter")
    given = np.isin(reading.answers.atoms, list(reading.answers.parse("7aB")))
    found = reading.explain(50 * np.random.default_rng(0).normal(size=(1, 3, 3)), given[None])
    np.testing.assert_allclose(found[0], np.eye(3)[[2, 0, 1]], atol=1e-9)
    assert (len(reading.without_rules().reasoner.rules), reading.without_rules().atoms) == (3, reading.atoms)


@pytest.mark.parametrize(("rules", "tiles"), [(PIPS, "Pips"), (LETTERS, "Letter")], ids=["grid", "row"])
def test_training_and_the_written_pipeline_give_each_atom_the_same_tile(tmp_path, rules, tiles):
    reading, x = Reading.of(rules, tiles), torch.rand(2, 4, 6)
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(48 // (len(reading.atoms) // 3), 3))
    trainer.export_reader(tmp_path / "out", "out", network, reading, InputSpec((2, 4, 6), None), 0.5)
    pipeline = load_pipeline(tmp_path / "out")
    assert pipeline.atoms == reading.atoms
    for sensor, tile in zip(pipeline.sensors, cut(x[None], reading.grid)[0], strict=True):
        assert torch.equal(x.flatten()[sensor.window.places.ravel()], tile.flatten())


def test_tiles_are_learnt_from_totals_alone_across_an_interruption(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    pips, options = write_pips(tmp_path / "pips.npz"), ["--tiles", "Pips", "--answer", "Total"]
    with monkeypatch.context() as patch:
        patch.setattr(trainer, "export_reader", interrupt)
        assert "Aborted" in run(tmp_path, *options).stderr
    assert "holds a run with rules" in run(tmp_path, *options, rules=PIPS + "1 Pips(0, 0, 0)\n").stderr
    log = run(tmp_path, *options, "--int8").stderr
    assert ("resuming after step 60" in log, "of float32's average radius" in log) == (True, True)
    assert {path.name for path in tmp_path.iterdir()} == {"pips.npz", "rules.mln", "mine"}

    data = load_dataset(tmp_path / "pips.npz")
    with Certifier(tmp_path / "mine") as certifier:
        for row in range(6):
            found = certifier.certify(data.input(row), samples=200)
            assert (found.label, found.radius > 0.1) == ("".join(map(str, pips[row].sum(0))), True)
            corner = certifier.certify(data.input(row), samples=200, query=f"Pips(1, 0, {pips[row, 1, 0]})")
            assert corner.label == "true"


@pytest.mark.parametrize(
    ("options", "rules", "message"),
    [
        ("--answer Total", PIPS, "--answer needs --tiles"),
        ("--tiles Pips --answer Total --fold", PIPS, "--fold needs classes"),
        ("--tiles Pip", PIPS, "did you mean 'Pips'"),
        ("--tiles Pips --answer Totl", PIPS, "Totl"),
        ("--tiles Pips", PIPS, "pips.npz["),
        ("--tiles Pips", PIPS.replace("pips!", "pips"), "Pips(place, value!)"),
        ("--tiles Letter", LETTERS.replace("0, 1, 2", "1, 2"), "counting from 0"),
        ("--tiles Letter --answer Total", PIPS + LETTERS, "does not divide into the 3 equal tiles"),
        ("--tiles Pips --answer Total", PIPS + "!Total(1, 4)", "no world whose Total is '04'"),
        ("--tiles Pips --answer Total", PIPS.partition("Pips(0")[0], "rules that link Total to the tiles"),
    ],
)
def test_what_cannot_be_trained_is_refused_with_its_cause(tmp_path, options, rules, message):
    write_pips(tmp_path / "pips.npz")
    assert message in run(tmp_path, *options.split(), rules=rules).stderr
    assert not list(tmp_path.glob("mine*"))


def test_a_reader_of_the_wrong_width_is_refused(tmp_path):
    write_pips(tmp_path / "pips.npz")
    data, reading = load_dataset(tmp_path / "pips.npz"), Reading.of(PIPS, "Pips", "Total")
    with pytest.raises(InvalidRequestError, match=r"expected one tensor \[2, 3\]"):
        trainer.train_reader(data, reading, torch.nn.Flatten(), Training(0.25), tmp_path / "mine")


def test_sums_use_each_image_once_and_group_them_without_their_labels(tmp_path):
    images = np.tile(np.arange(26, dtype=np.uint8)[:, None, None], (1, 28, 28))
    groupings = []
    for labels in (np.arange(26) % 10, np.arange(26) * 7 % 10):
        np.savez(tmp_path / "digits.npz", images=images, labels=labels)
        data = sums.write_sums(3, tmp_path / "digits.npz", False)
        groupings.append(rows := (255 * data.inputs[:, 0, ::28, ::28]).round().astype(int))
        assert len(np.unique(rows)) == rows.size == 24
        totals = (labels[rows] @ [100, 10, 1]).sum(1)
        assert [data.label(row) for row in range(4)] == [f"{total:04}" for total in totals]
    np.testing.assert_array_equal(*groupings)
