"""The manual is true: its commands and snippets run as written, and it names what the source has.

A block marked `sh` or `python` is run. One with a title is saved under that name first. A block marked
`shell` needs third-party data, Docker or a cluster, so only its options and paths are checked.
"""

import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from contextlib import ExitStack, chdir
from pathlib import Path

import click
import pytest
import yaml
from click.testing import CliRunner

from sensecert.cli import main
from sensecert.pipeline.manifest import InputTable, Manifest, SensorTable, StickerTable, check_table
from sensecert_reasoning import parse_bayes, parse_program, parse_rules
from tests.processes import serving

ROOT = Path(__file__).parents[1]
MANUAL = ["README.md", *sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("docs/**/*.md"))]
EXAMPLES = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("examples/*/README.md"))
BUNDLED = sorted(str(page.relative_to(ROOT)) for page in ROOT.glob("server/sensecert/bundled/*/README.md"))
PAGES = [*MANUAL, *EXAMPLES, *BUNDLED, "CHANGELOG.md"]
BLOCK = re.compile(r'(?ms)^```(\w+)(?: title="(.+?)")?\n(.*?)^```')
ADDRESS = "127.0.0.1:50051"
SET_UP = ("make ", "pip ", "source ", "python3 -m venv ")  # .ci/run covers these
TUTORIAL, TRAINING = "docs/tutorial.md", "docs/guides/train.md"
MAX_WORDS = 20_000


def read(page):
    return (ROOT / page).read_text("utf-8")


def saved_blocks(page):
    return {title: body for _, title, body in BLOCK.findall(read(page)) if title}


class Reader:
    """Follows one page. Commands run in this process, which saves importing everything for each."""

    def __init__(self, stack):
        self.stack, self.address, self.printed = stack, ADDRESS, ""

    def follow(self, page):
        for language, title, body in BLOCK.findall(read(page)):
            body = body.replace(ADDRESS, self.address)
            if title:
                Path(title).write_text(body, "utf-8")
            elif language == "python":
                exec(compile(body, page, "exec"), {})
            elif language == "sh":
                for line in body.splitlines():
                    if not line.startswith(SET_UP):
                        self.printed += self.run(shlex.split(line, comments=True))
        return self.printed

    def run(self, words):
        match words:
            case ["cd", folder]:
                self.stack.enter_context(chdir(folder))
            case ["python", script]:
                return subprocess.check_output([sys.executable, script], text=True, timeout=120)
            case ["sensecert", "serve", *pipelines, "--port", "50051", "&"]:
                self.address = self.stack.enter_context(serving(*pipelines)).address
            case [*command, ">", file]:
                Path(file).write_text(self.run(command), "utf-8")
            case ["sensecert", *arguments]:
                result = CliRunner().invoke(main, arguments, catch_exceptions=False)
                assert result.exit_code == 0, f"{shlex.join(words)}\n{result.output}"
                return result.stdout
            case _:
                pytest.fail(f"this test cannot run {shlex.join(words)}")
        return ""


def follow(page, folder):
    with chdir(folder), ExitStack() as stack:
        return Reader(stack).follow(page)


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """The examples as a fresh clone has them, without what a reader may have written beside the tutorial."""
    root = tmp_path_factory.mktemp("clone")
    shutil.copytree(ROOT / "examples", root / "examples", ignore=shutil.ignore_patterns("digits"))
    (root / "examples/digits").mkdir()
    for name in ("make.py", "rules.mln"):
        shutil.copy(ROOT / "examples/digits" / name, root / "examples/digits")
    return root


@pytest.fixture(scope="module")
def tutorial(clone):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("OMP_NUM_THREADS", "1")  # threads only slow so small a model down on a busy machine
        return follow(TUTORIAL, clone)


@pytest.fixture(scope="module")
def training(clone, tutorial):
    torch = pytest.importorskip("torch", reason="needs the train extra")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    follow(TRAINING, clone / "examples/digits")
    torch.set_num_threads(threads)
    return clone / "examples/digits"


def test_the_tutorial_prints_what_it_shows(tutorial):
    def skeleton(line):
        return " ".join(re.sub(r"\d[\d.,]*", "N", line).split())

    shown = "".join(body for language, _, body in BLOCK.findall(read(TUTORIAL)) if language == "text")
    # The tutorial says that the close vote may or may not get a label.
    printed = {skeleton(line.replace(" eight False", " None False")) for line in tutorial.splitlines()}
    assert {skeleton(line) for line in shown.splitlines() if line != "..."} <= printed
    assert float(re.search(r"seven +(\S+) +100,000", tutorial)[1]) == pytest.approx(0.68, abs=0.05)
    assert float(re.search(r"with knowledge +\S+ +\S+ +(\S+)", tutorial)[1]) == pytest.approx(91, abs=3)


def test_the_guides_to_training_and_rules_run(training):
    follow("docs/guides/rules.md", training)


@pytest.mark.parametrize(
    "page",
    [
        page
        for page in (*MANUAL, *EXAMPLES)
        if re.search(r"(?m)^```(sh|python)$", read(page))
        and page not in (TUTORIAL, TRAINING, "docs/guides/rules.md")
    ],
)
def test_each_other_page_runs(page, clone, tutorial):
    follow(page, clone / "examples/digits" if page.startswith("docs/") else clone)


def test_the_files_shown_in_the_reference_are_valid():
    check_table(
        Manifest, tomllib.loads(saved_blocks("docs/reference/pipeline.md")["pipeline.toml"]), "the page"
    )
    files = saved_blocks("docs/reference/rules.md")
    assert parse_bayes(files.pop("tree.toml"), ["octagon", "red"]).marginal("stop", [0, 0]) > 0
    lights = parse_program(files.pop("lights.psl")).ground(sensed=["Wired(A,B)", "Lit(A)", "Lit(B)"])
    assert [rule.weight for rule in lights][:2] == [2, None]
    assert all(parse_rules(text).atoms for text in files.values())


def test_the_guide_to_parts_shows_the_bundled_card():
    rules, manifest, *_ = (body for *_, body in BLOCK.findall(read("docs/guides/parts.md")))
    assert manifest == read("server/sensecert/bundled/card/pipeline.toml")
    assert rules == re.sub(r"(?m)^(//.*)?\n", "", read("server/sensecert/bundled/card/rules.mln"))


def test_the_reference_lists_every_key_of_pipeline_toml():
    tables = {"": Manifest, "input.": InputTable, "sensors.": SensorTable, "sticker.": StickerTable}
    keys = {prefix + key for prefix, table in tables.items() for key in table.model_fields}
    rows = re.findall(r"(?m)^\| (`.*?) \|", read("docs/reference/pipeline.md"))
    assert set(re.findall(r"`(.*?)`", " ".join(rows))) == keys - {"input", "sensors", "sticker"}


def test_the_guide_lists_every_alert():
    groups = yaml.safe_load(read("deploy/prometheus/rules.yaml"))["groups"]
    alerts = {rule["alert"] for group in groups for rule in group["rules"] if "alert" in rule}
    assert set(re.findall(r"`(Sensecert\w+)`", read("docs/guides/monitor.md"))) == alerts


def options_of(command):
    flags = {flag for each in command.params if not getattr(each, "hidden", False) for flag in each.opts}
    return {"--help", *flags, *(flag for each in command.params for flag in each.secondary_opts)}


@pytest.mark.parametrize("page", PAGES)
def test_every_command_named_has_the_options_shown(page):
    for line in re.findall(r"(?m)(?:^    |`|^(?=.* --))sensecert ([a-z]+[^`\n]*)", read(page)):
        command, words = main, shlex.split(line, comments=True)
        while isinstance(command, click.Group) and words:
            command = command.get_command(click.Context(command), words.pop(0))
        assert command, line
        assert {word for word in words if word.startswith("--")} <= options_of(command), line


@pytest.mark.parametrize("page", MANUAL)
def test_every_option_named_in_prose_exists(page):
    known = set().union(*map(options_of, main.commands.values()))
    assert set(re.findall(r"`(?:[a-z]+ )?(--[a-z0-9-]+)", read(page))) <= known


@pytest.mark.parametrize("page", PAGES)
def test_every_link_and_path_leads_somewhere(page):
    text = read(page)
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", re.sub(r"(?s)```.*?```|`[^`\n]*`", "", text)):
        assert ((ROOT / page).parent / target).exists(), target
    for path in re.findall(r"[ `]((?:deploy|docs|examples|k8s|proto|server|tests)/[\w./-]*\w)", text):
        assert (ROOT / path).exists(), path


def test_the_manual_stays_short():
    words = [word for page in MANUAL for word in read(page).split() if re.search(r"\w", word)]
    assert len(words) <= MAX_WORDS
