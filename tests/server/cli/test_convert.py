import json

import numpy as np
import pytest

from sensecert import Certifier
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.pipeline.load import load_pipeline


@pytest.fixture(scope="module")
def drawn(tmp_path_factory):
    folder = tmp_path_factory.mktemp("drawn")
    for name in PAINTERS:
        (folder / name).mkdir()
        for light in np.linspace(0.7, 1, 4):
            (folder / name / f"{light:.1f}.png").write_bytes(draw_sign(name, light))
    return folder


@pytest.mark.parametrize("precision", ["int8", "float16"])
def test_a_converted_pipeline_is_smaller_as_accurate_and_still_narrowed(run, drawn, tmp_path, precision):
    out = tmp_path / "out"
    result = run(
        "convert", "roadsign", drawn, "--out", out, "--precision", precision, "--samples", 300, "--json"
    )
    report = json.loads(result.stdout)
    assert report["examples"] == 12
    assert report[precision]["accuracy"][:2] == report["float32"]["accuracy"][:2] == [1, 1]

    original = load_pipeline("roadsign")
    assert (out / "sensors.onnx").stat().st_size < 0.55 * original.sensors[0].model.path.stat().st_size
    with Certifier(out) as certifier:
        assert certifier.sampler.networks[0].narrowed
        assert certifier.pipeline.digest != original.digest
    again = run("convert", out, drawn, "--out", tmp_path / "back", "--precision", "float32", "--samples", 50)
    if precision == "float16":
        assert "not a float32 model" in again.stderr
    else:
        assert "source" in again.stdout
        assert not load_pipeline(tmp_path / "back").sensors[0].model.low_precision
