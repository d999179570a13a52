"""Installs the project outside the checkout, with no extras, and uses it: python -m tests.check_install"""

import json
import shutil
import subprocess
import sys
import tempfile
import venv
from pathlib import Path

from tests.processes import serving

ROOT = Path(__file__).parents[1]


def use(folder, requirement):
    def run(*words):
        return subprocess.run(
            [folder / "bin" / words[0], *words[1:]], cwd=folder, check=True, stdout=subprocess.PIPE, text=True
        ).stdout

    venv.create(folder, with_pip=True)
    run("pip", "install", "--quiet", requirement)
    assert "torch" not in run("pip", "freeze")
    assert "keep_right" in run("sensecert", "demo")
    certify = ("sensecert", "certify", "roadsign", ROOT / "examples/stop.png", "--radius", "0.25", "--json")
    assert json.loads(run(*certify))["label"] == "stop"
    (folder / "data/stop").mkdir(parents=True)
    shutil.copy(ROOT / "examples/stop.png", folder / "data/stop")
    run("sensecert", "evaluate", "signs", "data", "--out", "run", "--samples", "200")
    assert "<svg" in (folder / "run/report.html").read_text("utf-8")
    with serving("roadsign", command=[folder / "bin/sensecert"], cwd=folder) as service:
        assert json.loads(run(*certify, "--server", service.address))["certified"]
        service.process.terminate()
        assert service.process.wait(30) == 0
    print("ok", requirement)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        build = [sys.executable, "-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", scratch, ROOT]
        subprocess.run(build, check=True)
        (wheel,) = Path(scratch).glob("*.whl")
        use(Path(scratch, "from-wheel"), wheel)
        use(Path(scratch, "from-git"), f"git+{ROOT.as_uri()}")
