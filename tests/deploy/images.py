"""A Dockerfile's steps without a container engine: a scratch folder stands for the image's /opt."""

import json
import os
import shlex
import shutil
import sys
from dataclasses import dataclass, field, replace
from pathlib import Path

from tests.deploy.programs import ROOT, run


@dataclass(frozen=True)
class Image:
    opt: Path
    env: dict = field(default_factory=dict)
    entrypoint: tuple = ()
    user: str = "0"


def build(dockerfile, image, *, install=True, pip_options=""):
    """`image` with the file's steps applied. Without `install`, its RUN steps are passed over."""
    lines = (ROOT / "deploy" / dockerfile).read_text().replace("/opt/", f"{image.opt}/").splitlines()
    for step, rest in (line.split(" ", 1) for line in lines if line and not line.startswith("#")):
        match step:
            case "ENV":
                image = replace(image, env=image.env | dict(pair.split("=", 1) for pair in shlex.split(rest)))
            case "USER":
                image = replace(image, user=rest)
            case "ENTRYPOINT":
                image = replace(image, entrypoint=tuple(json.loads(rest)))
            case "COPY":
                *sources, target = rest.split()
                for source in sources:
                    _copy(source, Path(target))
            case "RUN":
                if install:
                    script = rest.replace("pip install", f"pip install {pip_options}")
                    run("sh", "-c", script, cwd=image.opt, env=_builder_env() | image.env)
            case _:
                assert step in ("ARG", "FROM", "CMD"), f"{step} is not emulated"
    return image


def _copy(source, target):
    assert f"!{source}" in (ROOT / ".dockerignore").read_text().split(), f".dockerignore hides {source}"
    if (ROOT / source).is_dir():
        shutil.copytree(ROOT / source, target, ignore=shutil.ignore_patterns("__pycache__"))
    else:
        target.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / source, target)


def _builder_env():
    """A bare interpreter, and the settings by which pip reaches its index."""
    kept = {
        k: v for k, v in os.environ.items() if k.startswith(("PIP_", "SSL_")) or k.upper().endswith("_PROXY")
    }
    return kept | {"PATH": f"{sys.base_prefix}/bin:{os.defpath}"}
