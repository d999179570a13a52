import json
import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest

from sensecert import Certifier
from sensecert.demo.card import NUMBER, draw_card
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.files.printing import round_down
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import at, halfspace
from tests.processes import COMMAND, serving


def records(result):
    return [json.loads(line) for line in result.stdout.splitlines()]


@pytest.fixture
def plane(tmp_path):
    for name, x in (("right", 2), ("left", -2), ("edge", 0)):
        np.save(tmp_path / f"{name}.npy", at(x))
    return halfspace(tmp_path / "plane")


def test_certify_prints_a_record_an_input_in_order_and_an_abstention_is_a_result(run, plane, tmp_path):
    files = [tmp_path / f"{name}.npy" for name in ("right", "edge", "left")]
    result = run("certify", plane, *files, "--samples", 2000, "--alpha", 1e-9, "--json")
    assert result.exit_code == 0
    assert [(r["label"], r["radius"] > 0, r["samples"]) for r in records(result)] == [
        ("right", True, 2000),
        (None, False, 2000),
        ("left", True, 2000),
    ]


def test_one_bad_file_is_named_and_loses_nothing(run, plane, tmp_path):
    result = run("certify", plane, tmp_path / "gone.png", tmp_path / "left.npy", "--radius", 0.5)
    assert result.exit_code == 1
    assert "gone.png: cannot read the file" in result.stderr
    assert result.stdout.split()[-1] == "holds"


@pytest.mark.parametrize("timeout", [None, 60])
def test_a_folder_goes_in_batches_unless_each_file_has_its_own_time(
    run, plane, tmp_path, monkeypatch, timeout
):
    (folder := tmp_path / "many").mkdir()
    for index in range(7):
        np.save(folder / f"{index}.npy", at(2 * (-1) ** index)[: 3 if index == 4 else 4])
    calls, certify_batch = [], Certifier.certify_batch

    def spy(self, inputs, **options):
        calls.append((len(inputs), options["timeout"]))
        return certify_batch(self, inputs, **options)

    monkeypatch.setattr(Certifier, "certify_batch", spy)
    monkeypatch.setattr("sensecert.progress.BATCH_SECONDS", 600)
    result = run(
        "certify", plane, folder, "--radius", 0.1, "--json", *(["--timeout", timeout] if timeout else [])
    )
    assert calls == [(size, timeout) for size in ([1] * 7 if timeout else [1, 2, 4])]
    assert [r.get("label") for r in records(result)] == ["right", "left"] * 2 + [None, "left", "right"]
    assert (result.exit_code, result.stderr.count("4.npy: the input has shape [3]")) == (1, 1)


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["certify", "nothing", "x.png"], "neither a folder"),
        (["certify", "roadsign", "x.png", "--alpha", "2"], "alpha is 2"),
        (["serve", "roadsign", "--role", "reasoning"], "--sensors"),
        (["serve", "roadsign", "--provider", "cuda"], "provider is cuda"),
    ],
)
def test_bad_input_exits_with_its_cause_and_no_traceback(words, cause):
    hidden = os.environ | {"CUDA_VISIBLE_DEVICES": ""}
    result = subprocess.run([*COMMAND, *words], capture_output=True, text=True, env=hidden, timeout=100)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr
    assert "Traceback" not in result.stderr


def test_a_served_pipeline_answers_the_cli_and_exits_cleanly(run, plane, tmp_path):
    with serving(plane) as service:
        result = run("certify", "plane", tmp_path / "left.npy", "--server", service.address, "--json")
        assert records(result)[0]["label"] == "left"
        service.process.send_signal(signal.SIGTERM)
        assert service.process.wait(30) == 0
    assert service.noise == []
    result = run("certify", "plane", tmp_path / "left.npy", "--server", service.address)
    assert result.exit_code == 1
    assert "connect" in result.stderr


def test_sigterm_is_never_missed_even_when_it_reaches_another_thread(plane):
    with serving(plane) as service:
        tasks = Path(f"/proc/{service.process.pid}/task")
        if not tasks.exists():
            pytest.skip("needs Linux, which gives a signal to the thread whose id it is sent to")
        os.kill(
            min(int(task.name) for task in tasks.iterdir() if int(task.name) != service.process.pid),
            signal.SIGTERM,
        )
        assert service.process.wait(30) == 0


def test_the_demo_corrects_a_smudged_card_and_certifies_its_signs(run):
    clean, smudged, *signs = records(run("demo", "--json"))
    assert clean["label"] == smudged["label"] == NUMBER
    # One sensor alone proves at most 2.7 sigma with these draws.
    assert clean["radius"] > 3 * clean["sigma"] > smudged["radius"] > 0.25
    [correction] = smudged["explanation"]["corrections"]
    assert (correction["before"], correction["after"]) == (["Digit(2,8)"], ["Digit(2,3)"])
    *by_day, dusk, sticker, turn = signs
    assert [sign["label"] for sign in by_day] == ["stop", "yield", "keep_right"]
    [group] = dusk["levels"]
    assert (group["label"], group["radius"] > dusk["radius"]) == ("speed_limit", True)
    assert [(c["label"], c["certified"]) for c in (sticker, turn)] == [("yield", True), ("keep_right", True)]


def test_the_example_card_is_the_demos():
    spec, file = load_pipeline("card").input, Path(__file__).parents[3] / "examples/card.png"
    assert abs(spec.decode(file.read_bytes()) - spec.decode(draw_card(smudged=True))).max() < 0.1


@pytest.mark.parametrize("pipeline", ["roadsign", "roadsign-sigma0.12", "roadsign-sigma0.5"])
def test_each_bundled_pipeline_reads_drawn_signs(run, tmp_path, pipeline):
    for name in PAINTERS:
        (tmp_path / f"{name}.png").write_bytes(draw_sign(name))
    result = run("certify", pipeline, tmp_path, "--samples", 500, "--json")
    assert [r["label"] for r in records(result)] == sorted(PAINTERS)


def test_real_photographs_are_certified_over_grpc(run, shared_data):
    photos = shared_data / "gtsrb12" / "photos"
    with serving("roadsign") as service:
        found = records(
            run("certify", "roadsign", photos, "--server", service.address, "--samples", 2000, "--json")
        )
    assert sum(r["input"].endswith(f"{r['label']}.png") for r in found) >= 11


def test_a_printed_radius_is_never_rounded_up():
    assert [round_down(value) for value in (0.99999, 0.25, 1e-9)] == ["0.9999", "0.2500", "0.0000"]
