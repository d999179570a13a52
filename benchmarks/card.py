"""The README's plot: card numbers with Luhn's check, against the best that the same votes give without it.

Run it as `python -m benchmarks.card RUN PLOT`, where RUN is the folder that `sensecert recipe card` wrote.
"""

from pathlib import Path

import click
import numpy as np
from scipy.stats import beta, norm

from sensecert.evaluation.plots import plot_accuracy, write_margins
from sensecert.evaluation.records import resume
from sensecert.evaluation.trials import Trial
from sensecert.evaluation.variants import KNOWLEDGE, Verdict
from sensecert.pipeline.load import load_pipeline
from sensecert.results import Certificate
from sensecert.threat import EVERY_SENSOR

RADII = (0, 0.25, 0.5, 0.75, 1, 1.25, 1.5)


def digit_by_digit(certificate: Certificate) -> Verdict:
    """The least of the digits' plain radii.

    It errs in the baseline's favour: every digit gets the whole alpha, and takes the
    better of two bounds, against all its rivals together and against the runner-up.
    """
    votes = np.reshape([reading.votes for reading in certificate.readings], (-1, 10))
    second, first = np.sort(votes)[:, -2:].T

    def probit(count: np.ndarray, alpha: float) -> np.ndarray:
        return norm.ppf(beta.ppf(alpha, count, certificate.draws - count + 1))

    half = certificate.alpha / 2
    lead = (probit(first, half) + probit(certificate.draws - second, half)) / 2
    radius = certificate.sigma * np.maximum(probit(first, certificate.alpha), lead).min()
    return Verdict("".join(map(str, votes.argmax(1))), float(radius)) if radius > 0 else Verdict()


@click.command()
@click.argument("run", type=click.Path(exists=True, path_type=Path))
@click.argument("plot", type=click.Path(path_type=Path))
def main(run: Path, plot: Path) -> None:
    info = load_pipeline(run / "card").info
    records = list(resume(run / "evaluation", info.digest, [EVERY_SENSOR])[EVERY_SENSOR].values())
    verdicts = [digit_by_digit(each.certificate) if each.certificate else Verdict() for each in records]
    for radius in RADII:
        held = [v.is_right(r.truth) and v.radius >= radius for v, r in zip(verdicts, records, strict=True)]
        click.echo(f"without the rule, at radius {radius}: {np.mean(held):.1%}")
    (baseline := run / "digit-by-digit").mkdir(exist_ok=True)
    write_margins(baseline, info, Trial(EVERY_SENSOR, records, {KNOWLEDGE: verdicts}))
    legends = ("16 digits, joined by Luhn's check", "the same reader, with no rule")
    plot_accuracy([run / "evaluation", baseline], plot, legends)


if __name__ == "__main__":
    main()
