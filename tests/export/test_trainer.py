import sys

import numpy as np
import pytest
import torch
from click.testing import CliRunner

from sensecert import Certifier
from sensecert.cli import main
from sensecert.datasets import load_dataset
from sensecert.errors import InvalidRequestError
from sensecert.sampling.devices.workers import Workers
from sensecert_export import trainer
from sensecert_export.knowledge import Knowledge
from sensecert_export.trainer import Finishing, train_pipeline
from sensecert_export.training import Training
from tests.server.files.test_folders import disk_full_at, tree


def run(colours, *options):
    rules, out = colours.with_name("rules.mln"), colours.with_name("mine")
    usual = ["--rules", rules, "--out", out, "--sigma", 0.25, "--steps", 30, "--batch", 8, "--network", "mlp"]
    return CliRunner().invoke(main, ["train", *map(str, [colours, *usual, *options])], catch_exceptions=False)


def certifies(folder, colours):
    data = load_dataset(colours)
    with Certifier(folder) as certifier:
        found = [certifier.certify(data.input(row), samples=200) for row in (0, 2, 4)]
    assert [each.label for each in found] == ["red", "green", "blue"]
    assert min(each.radius for each in found) > 0.25
    return certifier.pipeline


def test_data_and_rules_become_a_pipeline_that_is_never_overwritten(colours, tmp_path):
    result = run(colours, "--part", "warm=:,0:4", "--int8")
    assert "class sensor alone" in result.stdout
    assert "step 30 of 30" in result.stderr
    assert "no sensor for calm" in result.stderr
    pipeline = certifies(tmp_path / "mine", colours)
    assert (pipeline.name, pipeline.atoms) == ("mine", ("red", "green", "blue", "warm"))
    assert {path.name for path in tmp_path.iterdir()} == {"colours.npz", "rules.mln", "mine"}
    assert "already exists" in run(colours).stderr
    assert "the sensors are in int8" in result.stderr
    assert pipeline.sensors[0].model.low_precision


def test_the_later_steps_take_what_training_writes(colours, tmp_path):
    def step(name, *arguments):
        result = CliRunner().invoke(main, [name, *map(str, [tmp_path / "mine", *arguments])])
        assert result.exit_code == 0, result.stderr

    assert "the sensors are in int8" in run(colours, "--no-fit", "--int8").stderr
    step("fit", colours, "--out", tmp_path / "fit", "--samples", 500)
    step("fold", "--out", tmp_path / "fold")
    step("pair", "--out", tmp_path / "pair")
    step("convert", colours, "--out", tmp_path / "half", "--precision", "float16", "--samples", 20)
    for name in ("fit", "fold", "pair", "half"):
        certifies(tmp_path / name, colours)


@pytest.mark.parametrize(
    ("form", "atoms"), [({}, 4), ({"fold": True}, 3), ({"pair": True}, 6)], ids=["plain", "folded", "paired"]
)
def test_a_module_of_ones_own_is_fitted_on_unseen_groups(colours, tmp_path, monkeypatch, form, atoms):
    data, seen = load_dataset(colours), []
    knowledge = Knowledge.of(data.classes, colours.with_name("rules.mln").read_text())
    network = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 4))
    train, fit, fit_folded = trainer.train, trainer.fit_pipeline, trainer.fit_folded_trust
    monkeypatch.setattr(trainer, "train", lambda *a: seen.append(a[1].numpy()) or train(*a))
    monkeypatch.setattr(trainer, "fit_pipeline", lambda *a, **k: seen.append(a[1].inputs) or fit(*a, **k))
    monkeypatch.setattr(trainer, "fit_folded_trust", lambda *a: seen.append(a[2].inputs) or fit_folded(*a))
    finishing = Finishing(samples=500, retrain=True, **form)
    train_pipeline(data, knowledge, network, Training(0.25, steps=60), tmp_path / "mine", finishing)

    found = certifies(tmp_path / "mine", colours).atoms
    assert (found[:3], len(found)) == (data.classes, atoms)
    group_of = {x.tobytes(): group for x, group in zip(data.inputs, data.groups, strict=True)}
    first, held, second = ({group_of[x.tobytes()] for x in inputs} for inputs in seen)
    assert (len(held), first & held, first | held) == (9, set(), second)


def test_a_folder_of_the_users_that_has_the_name_for_the_state_is_left_alone(colours, tmp_path):
    (tmp_path / "mine.partial").mkdir()
    (tmp_path / "mine.partial/first.pt").write_text("theirs")
    before = tree(tmp_path)
    assert "mine.partial already exists" in run(colours).stderr
    assert tree(tmp_path) == before


def test_a_run_resumes_only_as_it_began_and_removes_only_its_own_files(colours, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(trainer, "export_pipeline", interrupt)
        assert "Aborted" in run(colours).stderr
    (tmp_path / "mine.partial/first-copy.pt").write_text("theirs")
    (tmp_path / "other.mln").write_text("exactly_one(red, green, blue).\ngreen => warm.\nblue => !warm.\n")
    with np.load(colours) as file:
        np.savez(tmp_path / "other.npz", **dict(file) | {"groups": file["groups"][::-1]})
    before = tree(tmp_path)
    for options, name in [
        (["--seed", 1], "seed or initial weights"),
        (["--steps", 31], "steps 30, not 31"),
        (["--loss", "gaussian"], "terms"),
        (["--radii-in-sigmas", "0,1"], "radii"),
        (["--fold"], "fold False, not True"),
        (["--no-fit"], "fit"),
        (["--separate"], "network"),
        (["--logic", "distil"], "logic"),
        (["--rules", tmp_path / "other.mln"], "rules"),
    ]:
        assert f"holds a run with {name}" in run(colours, *options).stderr
    assert "holds a run with data" in run(tmp_path / "other.npz").stderr
    with disk_full_at(1000):
        assert "cannot write" in run(colours).stderr
    assert tree(tmp_path) == before

    assert "resuming after step 30" in run(colours, "--no-int8").stderr
    assert not certifies(tmp_path / "mine", colours).sensors[0].model.low_precision
    assert (tmp_path / "mine/pipeline.toml").read_text().count('scores = "logits"') == 2
    assert tree(tmp_path / "mine.partial") == {"first-copy.pt": b"theirs"}


def test_a_run_that_saved_nothing_does_not_bind_the_next(colours, tmp_path):
    with disk_full_at(4000):
        assert "cannot write" in run(colours).stderr
    assert not list(tmp_path.glob("mine*"))


def test_a_module_of_the_wrong_width_is_told_the_atoms(colours, tmp_path):
    data = load_dataset(colours)
    knowledge = Knowledge.from_table(data.classes, {"warm": ["red"]})
    with pytest.raises(InvalidRequestError, match=r"\[2, 4\], with the 3 classes and then \['warm'\]"):
        train_pipeline(data, knowledge, torch.nn.Flatten(), Training(0.25), tmp_path / "mine")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--sigma", "nan"], "sigma is nan"),
        (["--radii-in-sigmas", "5"], "short of the radius 5"),
        (["--draws", "1"], "2 or more"),
        (["--part", "warm"], "a range for each axis"),
        (["--rules", "absent.mln"], "cannot read absent.mln"),
        (["--class-map", "red=rouge,blue=blue"], "the data's class 'rouge'"),
        (["--shape", "8,8", "--augment"], "augmentation needs images"),
    ],
)
def test_bad_input_is_refused_before_training(colours, tmp_path, options, cause):
    result = run(colours, *options)
    assert result.exit_code != 0
    assert cause in result.stderr
    assert not list(tmp_path.glob("mine*"))


def test_rules_that_cannot_be_folded_are_refused_before_training(colours):
    with colours.with_name("rules.mln").open("a") as rules:
        rules.write("1 " + " v ".join(f"x{i}" for i in range(9)))
    errors = run(colours, "--pair").stderr
    assert ("too many worlds" in errors, "training on" in errors) == (True, False)


def test_too_few_groups_to_fit_are_refused(colours):
    with np.load(colours) as file:
        arrays = dict(file) | {"groups": file["labels"]}
    np.savez(colours, **arrays)
    assert "found 3 examples or groups" in run(colours).stderr


def test_a_missing_torch_names_the_extra(colours, monkeypatch):
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "training needs torch; install sensecert with its `train` extra" in run(colours).stderr


def test_workers_bounds_pytorch_and_the_sampling(colours, monkeypatch):
    counts, start, usual = [], Workers.__init__, torch.get_num_threads()

    def recording(self, count=None):
        start(self, count)
        counts.append(self.count)

    monkeypatch.setattr(Workers, "__init__", recording)
    monkeypatch.setenv("OMP_NUM_THREADS", str(usual))
    torch.set_num_threads(2)
    try:
        assert "class sensor alone" in run(colours, "--workers", 1).stdout
        assert (torch.get_num_threads(), set(counts)) == (1, {1})
    finally:
        torch.set_num_threads(usual)
