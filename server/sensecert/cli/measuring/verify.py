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
# Reported only if the certificate has them.
_FURTHER = ("query", "answer", "levels", "radii", "certified", "grey_levels", "statement")


@click.command()
@click.argument("pipeline")
@click.argument("certificates", type=options.TEXT_FILE)
@click.option(
    "--input", "given", type=options.PATH, help="Also check that the certificates are about this input file."
)
@options.as_json
def verify(pipeline: str, certificates: TextIO, given: Path | None, as_json: bool) -> None:
    """Check that each of CERTIFICATES, as `certify --json` prints them, follows from its counts and PIPELINE.

    This proves the arithmetic, and that the pipeline is the same; it does not prove that the counts came from
    honest draws. No model is run, except for a sticker with --input. The exit status is 1 if any is invalid.
    """
    from sensecert.certification.issuing.statement import statement
    from sensecert.certification.verify import faults_in, unchecked_in
    from sensecert.inputs import digest_of, read_input
    from sensecert.pipeline.load import load_pipeline
    from sensecert.storage import read_certificate

    loaded, all_valid = load_pipeline(pipeline, masks=True), True
    x = loaded.input.decode(read_input(given)) if given else None
    expected = None if x is None else digest_of(x)
    for number, parse in json_lines(certificates):
        try:
            certificate = read_certificate(parse())
            faults = faults_in(certificate, loaded, x if expected == certificate.input_digest else None)
            # A deadline can pass before the image is decoded. A certificate without votes names no input.
            names_one = certificate.input_digest or certificate.draws or certificate.label is not None
            if names_one and expected not in (None, certificate.input_digest):
                faults.append("it is about another input")
        except InvalidRequestError as error:
            faults = [str(error)]
        all_valid &= not faults
        unchecked = [] if faults or given else unchecked_in(certificate)
        if as_json:
            line = {"line": number, "valid": not faults, "faults": faults, "unchecked": unchecked}
            click.echo(json.dumps(line if faults else line | _claims(certificate), default=vars))
        elif faults:
            report.say(f"line {number}: INVALID: {'; '.join(faults)}")
        elif unchecked:
            advice = f"Give --input to check {' and '.join(unchecked)}."
            report.say(f"line {number}: valid as far as checked: {statement(certificate, loaded)} {advice}")
        else:
            report.say(f"line {number}: valid: {statement(certificate, loaded)}")
    if not all_valid:
        raise click.ClickException("not every certificate is valid")


def _claims(c: Certificate) -> dict[str, object]:
    further = [key for key in _FURTHER if getattr(c, key) not in (None, (), "")]
    return {key: getattr(c, key) for key in (*_CLAIM, *further)}
