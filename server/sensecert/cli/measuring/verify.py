"""`sensecert verify`."""

import json
from pathlib import Path
from typing import TextIO

import click

from sensecert.cli import options, report
from sensecert.errors import InvalidRequestError
from sensecert.files.text import json_lines
from sensecert.results import Certificate

_CLAIM = ("label", "radius", "alpha", "threat")
_FURTHER = ("query", "answer", "levels", "radii")  # reported only if the certificate has them


@click.command(short_help="Check stored certificates against their vote counts.")
@click.argument("pipeline")
@click.argument("certificates", type=options.TEXT_FILE)
@click.option(
    "--input", "given", type=options.PATH, help="Also check that the certificates are about this input file."
)
@options.as_json
def verify(pipeline: str, certificates: TextIO, given: Path | None, as_json: bool) -> None:
    """Check that each of CERTIFICATES, as `certify --json` prints them, follows from its counts and PIPELINE.

    The sensors are not run. So this proves the arithmetic, and that the pipeline is the same; it does not
    prove that the counts came from honest draws. The exit status is 1 if any is invalid.
    """
    from sensecert.certification.verify import faults_in
    from sensecert.inputs import digest_of, read_input
    from sensecert.pipeline.load import load_pipeline
    from sensecert.storage import read_certificate

    loaded, all_valid = load_pipeline(pipeline), True
    expected = digest_of(loaded.input.decode(read_input(given))) if given else None
    for number, parse in json_lines(certificates):
        try:
            certificate = read_certificate(parse())
            faults = faults_in(certificate, loaded)
            # A deadline can pass before the image is decoded. A certificate without votes names no input.
            names_one = certificate.input_digest or certificate.draws
            if names_one and expected not in (None, certificate.input_digest):
                faults.append("it is about another input")
        except InvalidRequestError as error:
            faults = [str(error)]
        all_valid &= not faults
        if as_json:
            keys = [] if faults else [*_CLAIM, *(key for key in _FURTHER if getattr(certificate, key))]
            line = {"line": number, "valid": not faults, "faults": faults}
            click.echo(json.dumps(line | {key: getattr(certificate, key) for key in keys}, default=vars))
        elif faults:
            report.say(f"line {number}: INVALID: {'; '.join(faults)}")
        else:
            report.say(f"line {number}: valid: {_proved(certificate)}")
    if not all_valid:
        raise click.ClickException("not every certificate is valid")


def _proved(c: Certificate) -> str:
    """All that a valid certificate claims, in one line."""
    labels = [(f"{c.query} is " if c.query else "", c.label, c.radius)]
    labels += [(f"{level.name} ", level.label, level.radius) for level in c.levels]
    claims = [f"{of}{label} within {report.round_down(r)}" for of, label, r in labels if label is not None]
    if not claims:
        return "it abstains"
    return f"{', '.join(claims)} at alpha {c.alpha:g}{report.conditions(c.threat)}"
