"""The `sensecert` command. Each subcommand is imported only when it is wanted."""

import os
from collections import UserDict
from importlib import import_module
from typing import Any

import click

from sensecert.errors import SensecertError

# Each command's module, and its line in the help.
TASKS = {
    "Everyday commands": {
        "demo": ("everyday.demo", "Start both services, and certify a card number and road signs."),
        "init": ("everyday.init", "Write a pipeline folder for your ONNX models."),
        "check": ("everyday.check", "Load a pipeline and report what it can do."),
        "certify": ("everyday.certify", "Certify images or .npy files."),
        "serve": ("everyday.serve", "Serve pipelines over gRPC."),
    },
    "Measure and audit": {
        "evaluate": ("measuring.evaluate", "Measure certified accuracy on labelled inputs."),
        "plot": ("measuring.evaluate", "Plot the certified accuracy of several evaluations."),
        "verify": ("measuring.verify", "Check stored certificates against their vote counts."),
        "falsify": (
            "measuring.falsify",
            "Search for a nearby input that changes the label or breaks a rule.",
        ),
    },
    "Train and improve": {
        "train": ("improving.train", "Train a pipeline from labelled inputs and rules."),
        "harden": ("improving.harden", "Make a model that never saw noise certify, with no labels."),
        "fit": ("improving.fit", "Fit how far a pipeline trusts each sensor and rule."),
        "convert": ("improving.convert", "Write a copy of a pipeline in int8, float16 or float32."),
        "fold": ("improving.fold", "Merge a pipeline's sensors and rules into one model."),
        "pair": ("improving.fold", "Compare classes two at a time, for larger radii."),
        "recipe": ("improving.recipe", "Run one of the paper's experiments."),
    },
    "Work with rules": {
        "reason": ("rules.reason", "Bound a formula's probability from sensor intervals."),
        "mine": ("rules.mine", "Find rules that hold in a table of examples."),
    },
}
WITH_PROGRESS = ("check", "evaluate", "falsify", "mine", *TASKS["Train and improve"])


class _Imported(UserDict[str, Any]):
    def __getitem__(self, name: str) -> Any:
        module, _ = self.data[name]
        return getattr(import_module(f"sensecert.cli.{module}"), name)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(self.commands)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, self.commands))
        for task, commands in TASKS.items():
            with formatter.section(task):
                formatter.write_dl([(f"{name:<{width}}", line) for name, (_, line) in commands.items()])

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except SensecertError as error:
            from sensecert.files.printing import printable

            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
        except BrokenPipeError:
            raise
        except OSError as error:  # such as standard output on a full disk
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=_Imported(entry for commands in TASKS.values() for entry in commands.items()),
    context_settings={"help_option_names": ["-h", "--help"], "show_default": True},
)
@click.version_option(package_name="sensecert")
@click.pass_context
def main(ctx: click.Context) -> None:
    """Classify inputs, and certify an L2 radius within which no change alters the label."""
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")  # its failures arrive as exceptions too
    if ctx.invoked_subcommand in WITH_PROGRESS:
        from sensecert.cli.status import showing_progress

        ctx.with_resource(showing_progress())
