"""What holds for the command line as a whole: its help, its words and its progress lines."""

import logging
import subprocess
import sys
import time
from collections import defaultdict

import click
import pytest

import sensecert
from sensecert.cli import main, status
from sensecert.progress import counted


def options_of(command):
    yield from (each for each in command.params if isinstance(each, click.Option) and not each.hidden)
    if isinstance(command, click.Group):
        for name in command.list_commands(None):
            yield from options_of(command.get_command(None, name))


def test_help_lists_every_command_by_task_with_the_everyday_ones_first(run):
    _, _, *tasks = run("--help").stdout.split("\n\n")
    listed = [[line.split()[0] for line in task.splitlines()[1:] if line[2] != " "] for task in tasks[1:]]
    assert listed[0] == ["demo", "init", "check", "certify", "serve"]
    assert [name for task in listed for name in task] == main.list_commands(None)


def test_help_imports_nothing_heavy():
    script = (
        "import sys, sensecert.cli as c; dict(c.main.commands); print({'numpy', 'grpc'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_every_option_is_explained_and_has_the_same_choices_in_every_command():
    choices = defaultdict(set)
    for option in options_of(main):
        assert option.help, option.opts
        choices[option.opts[0]].add(tuple(getattr(option.type, "choices", ())))
    assert [flag for flag, found in choices.items() if len(found) > 1] == []


@pytest.mark.parametrize(
    ("words", "advice"),
    [
        ("fit p d --radii 0,1", "--radii-in-sigmas 0,1"),
        ("train d --radii=0,1", "--radii-in-sigmas 0,1"),
        ("fit p d --method errors", "--objective errors"),
        ("train d --method gaussian", "--loss gaussian"),
        ("recipe few-labels a b --method dl2", "--variant dl2"),
        ("mine d --precision 0.9", "--min-precision 0.9"),
    ],
)
def test_a_spelling_whose_meaning_changed_is_refused_with_the_new_one(run, words, advice):
    result = run(*words.split())
    assert result.exit_code == 2
    assert f"write {advice}" in result.stderr


def test_dir_shows_the_public_names():
    assert dir(sensecert) == sorted(sensecert.__all__)
    assert "Certifier" in dir(sensecert)


def test_quick_work_prints_no_progress_and_a_slow_step_is_named_again_and_again(capsys, monkeypatch):
    with status.showing_progress():
        assert list(counted("quick", "abc")) == ["a", "b", "c"]
    assert capsys.readouterr().err == ""

    monkeypatch.setattr(status, "NEWS_SECONDS", 0.01)
    monkeypatch.setattr(status, "REPEAT_SECONDS", 0.02)
    shown, deadline = "", time.monotonic() + 20
    with status.showing_progress():
        for item in counted("slow\x1b", "ab"):
            while item == "b" and shown.count("slow\\x1b: 1 of 2") < 2:
                assert time.monotonic() < deadline
                time.sleep(0.01)
                shown += capsys.readouterr().err
    assert not logging.getLogger("sensecert_export").handlers
