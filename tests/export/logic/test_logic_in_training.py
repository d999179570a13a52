from itertools import product

import numpy as np
import pytest
import torch
from click.testing import CliRunner
from torch import nn

from sensecert import Certifier
from sensecert.cli import main
from sensecert_export.knowledge import Knowledge
from sensecert_export.logic.constraint_training import ConstraintLoss
from sensecert_export.logic.distillation import Distillation
from sensecert_export.logic.weak_labels import UNKNOWN, train_in_stages, weak_labels
from sensecert_export.steps.checkpoint import Checkpoint
from sensecert_export.training import Training, train
from sensecert_reasoning.language.constraints import parse_constraints

RULES = "cat => pet.\ndog => pet.\nfox => !pet.\n1.5 pet => tame\n0.7 tame => dog\n"
PETS = Knowledge.of(("cat", "dog", "fox"), RULES)


def run(*words):
    return CliRunner().invoke(main, list(map(str, words)), catch_exceptions=False)


def test_the_teacher_is_the_student_times_the_rules():
    logits = 2 * torch.randn(5, 4, dtype=torch.float64)
    expected = torch.zeros_like(logits)
    for label, tame in product(range(3), (False, True)):
        pet = label != 2
        student = logits[:, :3].softmax(1)[:, label] * (logits[:, 3] * (1 if pet else -1)).sigmoid()
        factor = np.exp(1.5 * (pet <= tame) + 0.7 * (tame <= (label == 1)))
        expected += (student * factor)[:, None] * torch.tensor([*np.eye(3)[label], pet])
    expected /= expected[:, :3].sum(1, keepdim=True)
    assert torch.allclose(Distillation(PETS).teacher(logits), expected)


def test_a_weak_label_needs_sure_answers_that_leave_one_class():
    outputs = [
        [0.3, 0.3, 0.4, 0.02],  # no pet
        [0.5, 0.05, 0.45, 0.95],  # a pet, and no dog
        [0.3, 0.3, 0.4, 0.95],  # either pet
        [0.98, 0.01, 0.01, 0.02],  # a cat that is no pet
    ]
    assert weak_labels(torch.tensor(outputs), torch.tensor(PETS.truth)).tolist() == [2, 0, UNKNOWN, UNKNOWN]


def test_stages_resume_to_the_same_network(tmp_path):
    training = Training(0.1, steps=60, batch=8, learning_rate=0.2, weak_labels="alternate")
    given = torch.eye(3), torch.arange(3), torch.tensor(PETS.truth), training
    whole, resumed, checkpoint = nn.Linear(3, 4), nn.Linear(3, 4), Checkpoint(tmp_path / "state.pt")
    train_in_stages(whole, *given, checkpoint, 2 * torch.eye(3))
    for stage in (3, 4):
        (tmp_path / f"state-{stage}.pt").unlink()
    train_in_stages(resumed, *given, checkpoint, 2 * torch.eye(3))
    assert torch.allclose(whole.weight, resumed.weight, atol=1e-4)


def test_a_constraint_comes_to_hold_on_unlabelled_inputs_that_no_label_covers():
    inputs, unlabelled = torch.eye(4)[:3], torch.eye(4)[3:].repeat(3, 1)
    constraints = parse_constraints("exactly_one(cat, dog, fox) ^ (pet < 0.2 v pet > 0.8).", PETS.atoms)
    loss = ConstraintLoss(constraints, PETS.atoms, 3, radius=0.05, weight=5)

    def violation(logic):
        network = nn.Linear(4, 4, bias=False)
        nn.init.zeros_(network.weight)
        training = Training(0.05, steps=100, batch=16, learning_rate=0.1, logic=logic)
        train(network, inputs, torch.arange(3), torch.tensor(PETS.truth), training, None, unlabelled)
        return loss.violation(network.cpu(), unlabelled[:1]).item()

    assert violation(loss) <= 0 < violation(None)


@pytest.fixture
def pets(tmp_path):
    random, labels = np.random.default_rng(0), np.arange(60) % 3
    inputs = np.eye(3)[labels] + random.normal(0, 0.05, (60, 3))
    np.savez(tmp_path / "few.npz", inputs=inputs[:6], labels=labels[:6], classes=PETS.classes)
    np.savez(tmp_path / "many.npz", inputs=inputs[6:])
    (tmp_path / "pets.csv").write_text("label,pet\n" + "cat,1\ndog,1\nfox,0\n" * 400)
    assert run("mine", tmp_path / "pets.csv", "--out", tmp_path / "rules.mln").exit_code == 0
    (tmp_path / "sure.txt").write_text("pet >= cat + dog - 0.1.")
    given = ["--rules", tmp_path / "rules.mln", "--out", tmp_path / "out", "--sigma", 0.1, "--no-fit"]
    return ["train", tmp_path / "few.npz", *given, "--steps", 100, "--batch", 16]


@pytest.mark.parametrize(
    "logic",
    [[], ["--logic", "pretrain"], ["--logic", "alternate"], ["--logic", "dl2", "--constraints", "sure.txt"]],
)
def test_each_method_trains_a_pipeline_from_mined_rules(pets, logic, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    result = run(*pets, "--unlabelled", "many.npz", *logic)
    assert result.exit_code == 0, result.output
    assert ("the rules label 54 of 54 inputs" in result.output) == (len(logic) == 2)
    with Certifier(tmp_path / "out") as certifier:
        assert tuple(certifier.predict(x).label for x in np.eye(3)) == PETS.classes


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--logic", "pretrain"], "needs unlabelled inputs"),
        (["--constraints", "sure.txt"], "need --logic dl2"),
        (["--logic", "dl2", "--constraints", "pets.csv"], "pets.csv:1:"),
        (["--logic", "dl2", "--search-radius", "-1"], "radius is -1"),
        (["--unlabelled", "absent.npz"], "absent.npz: No such file"),
        (["--unlabelled", "wide.npz"], "wide.npz[0]"),
        (["--unlabelled", "text.npz"], "text.npz: this is not a whole .npz file"),
    ],
)
def test_bad_options_are_refused(pets, more, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.savez("wide.npz", inputs=np.zeros((2, 5)))
    (tmp_path / "text.npz").write_text("a")
    result = run(*pets, *more)
    assert result.exit_code == 1
    assert message in result.output


def test_the_few_labels_recipe_runs_and_resumes(shared_data, tmp_path):
    data = [shared_data / "gtsrb12" / name for name in ("train.npz", "test.npz")]
    small = ["--steps", 4, "--limit", 3, "--samples", 50, "--seed", 0, "--variant", "mined"]
    command = ["recipe", "few-labels", *data, "--out", tmp_path / "run", *small]
    assert "test, certified % at radius" in (first := run(*command)).stdout
    assert run(*command).stdout == first.stdout
    assert "with steps 4, not 5" in run(*command, "--steps", 5).output
