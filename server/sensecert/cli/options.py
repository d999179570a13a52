"""Options that several commands share. An option's name has one meaning and one unit in all of them."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

import click
from click.core import ParameterSource

from sensecert.files.printing import printable
from sensecert.files.text import ENCODING
from sensecert.request import DEFAULT_ALPHA, DEFAULT_SAMPLES, MASK_SAMPLES

if TYPE_CHECKING:
    from sensecert.rpc.transport import Tls

PATH = click.Path(path_type=Path, readable=False)  # the code that reads it has the better message
COUNT = click.IntRange(1)
TEXT_FILE = click.File(encoding=ENCODING)
T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])


def setting(flag: str, **details: Any) -> Callable[[F], F]:
    """An option that the environment variable SENSECERT_<FLAG> can also set."""
    variable = "SENSECERT_" + flag.removeprefix("--").replace("-", "_").upper()
    return click.option(flag, envvar=variable, show_envvar=True, **details)


def renamed(old: str, new: str) -> Callable[[F], F]:
    """Refuses the spelling `old`, which now means something else, and says what to write."""

    def refuse(ctx: click.Context, _: click.Parameter, value: str | None) -> None:
        if value is not None:
            raise click.UsageError(f"{old} now has another meaning; write {new} {printable(value)}", ctx)

    return click.option(
        old, f"old_{old.lstrip('-')}", hidden=True, expose_value=False, is_eager=True, callback=refuse
    )


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def decorate(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return decorate


def take(given: dict[str, Any], kind: type[T], **more: Any) -> T:
    """Builds the dataclass `kind`, and removes its fields from `given`. An unset option keeps its default."""
    values = {field.name: given.pop(field.name, None) for field in fields(kind)}  # type: ignore[arg-type]
    return kind(**{name: value for name, value in values.items() if value is not None}, **more)


def chosen() -> dict[str, Any]:
    """The running command's options that are not left at their defaults."""
    context = click.get_current_context()
    source = context.get_parameter_source
    return {name: value for name, value in context.params.items() if source(name) != ParameterSource.DEFAULT}


def refuse(names: Collection[str], reason: str) -> None:
    """Fails if the user has turned on one of these options."""
    for option in click.get_current_context().command.params:
        if option.name in names and chosen().get(option.name, False) is not False:
            raise click.UsageError(f"{option.opts[0]} {reason}")


def numbers(text: str) -> tuple[float, ...]:
    try:
        return tuple(map(float, text.split(",")))
    except ValueError:
        raise ValueError(f"found {text!r}; expected numbers with commas between them") from None


def whole_numbers(text: str) -> tuple[int, ...]:
    return tuple(map(int, text.split(",")))


def expand_folders(inputs: Sequence[Path]) -> list[Path]:
    from sensecert.inputs import files_in

    return [file for path in inputs for file in (files_in(path) if path.is_dir() else [path])]


def tls_from(ca: str | None, cert: str | None, key: str | None, *, wanted: bool = False) -> "Tls | None":
    from sensecert.rpc.transport import Tls

    return Tls(ca, cert, key) if wanted or ca or cert or key else None


def _class_map(text: str) -> dict[str, str]:
    from sensecert.datasets.class_map import parse_class_map

    return parse_class_map(text)


class_map = click.option(
    "--class-map",
    type=_class_map,
    metavar="LABEL=CLASS,...",
    help="Use only the examples with these labels, as these classes. @FILE reads them from a file.",
)
ignore = click.option(
    "--ignore-value",
    "ignore",
    type=int,
    metavar="VALUE",
    help="The value that marks an unlabelled pixel in DATA's masks.",
)
out_folder = click.option("--out", required=True, type=PATH, help="A new folder for the result.")
samples_each = click.option("--samples", default=2000, help="Noisy copies to draw for each example.")
as_json = click.option("--json", "as_json", is_flag=True, help="Print JSON, one object on each line.")
radii_to_fit = together(
    click.option(
        "--radii-in-sigmas",
        "radii",
        type=numbers,
        default="0,1,2",
        metavar="R,...",
        help="The radii to fit for, as multiples of sigma.",
    ),
    renamed("--radii", "--radii-in-sigmas"),
)
budget = together(
    click.option(
        "--samples",
        type=int,
        show_default=f"{DEFAULT_SAMPLES}, or {MASK_SAMPLES} for a mask",
        help="The most noisy copies to draw for one input.",
    ),
    click.option(
        "--alpha", default=DEFAULT_ALPHA, help="The probability allowed for a certificate to be wrong."
    ),
)
threat = together(
    click.option(
        "--shift", default=0.0, help="Let the attacker also change each sensor's probability by this much."
    ),
    click.option(
        "--attacked",
        multiple=True,
        metavar="ATOM",
        help="Assume that only this atom's sensor is attacked; repeatable.",
    ),
    click.option(
        "--worst",
        type=int,
        metavar="K",
        help="Assume that at most K sensors are attacked, whichever they are.",
    ),
)
edits = together(
    click.option(
        "--sticker", type=int, metavar="K", help="Certify against any content in any square of K x K pixels."
    ),
    click.option(
        "--rotate", type=float, metavar="DEGREES", help="Certify against every turn up to this, either way."
    ),
    click.option(
        "--gain",
        type=numbers,
        metavar="LOW,HIGH",
        help="Certify against multiplying the input by any factor in this range.",
    ),
    click.option(
        "--translate", type=int, metavar="PIXELS", help="Certify against every whole-pixel shift up to this."
    ),
)
workers = setting(
    "--workers", type=click.IntRange(1, 1024), help="Threads to compute on; by default one for each core."
)
hardware = together(
    setting(
        "--provider",
        type=click.Choice(["auto", "cpu", "cuda"]),
        default="auto",
        help="Where the models run. auto uses a GPU if it can, and cuda fails if it cannot.",
    ),
    workers,
)
connection = together(
    click.option(
        "--server", metavar="HOST:PORT", help="Certify on this server. PIPELINE is then its name there."
    ),
    click.option("--tls", is_flag=True, help="Connect with TLS. The other --tls options imply this."),
    click.option("--tls-ca", metavar="PEM", help="The certificate authority to check the server against."),
    click.option("--tls-cert", metavar="PEM", help="This client's certificate, for mutual TLS."),
    click.option("--tls-key", metavar="PEM", help="The private key of --tls-cert."),
)
