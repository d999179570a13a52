"""The examples that need road signs. Drawn ones stand in for the photographs, and `roadsign` for training."""

import csv
import runpy
import shutil
from pathlib import Path

import numpy as np

from sensecert import Certifier, Threat
from sensecert.datasets import load_dataset
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.pipeline.load import find_manifest, load_pipeline
from tests.pipelines import replace_in

EXAMPLES = Path(__file__).parents[1] / "examples"
FRAMES = 10


def test_the_track_outvotes_a_frame_of_another_sign(tmp_path, monkeypatch):
    single = load_pipeline("roadsign")
    folder = Path(shutil.copytree(EXAMPLES / "track", tmp_path / "track"))
    shutil.copytree(find_manifest("roadsign").parent, folder / "single", dirs_exist_ok=True)
    replace_in(folder / "pipeline.toml", "tiles = 5", 'tiles = 5\noutput = "class_logits"')
    signs = np.uint8([255 * single.input.decode(draw_sign(name)).transpose(1, 2, 0) for name in PAINTERS])
    groups = np.arange(len(signs)).repeat(FRAMES)
    np.savez(folder / "all", images=signs[groups], labels=groups, groups=groups, classes=list(PAINTERS))
    monkeypatch.chdir(folder)
    monkeypatch.setattr("sys.argv", ["make.py", "all.npz"])
    runpy.run_path("make.py")

    with Certifier(folder) as certifier:
        info = certifier.pipeline.info
        tracks = load_dataset("tracks.npz", info.spec, answers=info.spelling)
        assert [tracks.label(row) for row in range(len(tracks))] == ["stop"] * 2 + ["speed_50"] * 2
        assert not {0, 4} & set(np.load("frames.npz")["groups"])
        x = tracks.input(0).copy()
        assert certifier.certify(x, samples=500, threat=Threat(worst=1)).label == "stop"
        x[..., :32] = single.input.decode(draw_sign("yield"))
        found = certifier.certify(x, samples=200, explain=True)
    assert (found.label, [change.part for change in found.explanation.corrections]) == ("stop", [0])


def test_the_class_map_names_every_sign_by_its_id():
    with (EXAMPLES / "gtsrb.csv").open() as file:
        names = {int(row["ClassId"]): row["Name"] for row in csv.DictReader(file)}
    assert names | {43: "none"} == dict(enumerate(load_pipeline("signs").classes))
    assert (names[14], names[2], names[38]) == ("stop", "speed_50", "keep_right")
