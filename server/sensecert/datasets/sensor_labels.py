"""What a pipeline's sensors say of each example of a data set."""

import math
from collections.abc import Sequence

import numpy as np

from sensecert.certifier import Certifier
from sensecert.datasets import Dataset
from sensecert.deadline import Stop
from sensecert.errors import DatasetError, SensorError, blaming
from sensecert.progress import in_batches
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Floats
from sensecert_reasoning.mining import Observations


def votes_on(certifier: Certifier, data: Dataset, rows: Sequence[int], samples: int) -> list[Votes]:
    """The votes on `samples` noisy copies of each of the examples in `rows`."""
    votes, sampler, size = [], certifier.sampler, 4 * math.prod(data.spec.shape)
    for batch in in_batches("counting votes", rows, lambda _: size):
        try:
            votes += sampler.count_votes_at(
                [data.input(row) for row in batch], [samples] * len(batch), Stop()
            )
        except SensorError as error:
            for row in batch:  # only to find the example to blame
                with blaming(data.names[row], SensorError):
                    sampler.count_votes(data.input(row), samples, Stop())
            raise DatasetError(f"one of {', '.join(data.names[row] for row in batch)}: {error}") from None
    return votes


def answer_shares(votes: Votes, unit: list[int]) -> Floats:
    """The share of the draws that gave each answer of one sensor. A binary one answers false or true."""
    shares = votes.counts[unit] / votes.draws
    return shares if len(unit) > 1 else np.append(1 - shares, shares)


def sensor_labels(certifier: Certifier, data: Dataset, samples: int) -> Observations:
    """What each smoothed sensor says, before any reasoning, so that old rules do not pass for evidence."""
    pipeline = certifier.pipeline
    rates = np.array([v.frequencies for v in votes_on(certifier, data, range(len(data)), samples)])
    classes = pipeline.sensed_classes if len(pipeline.sensed_classes) == len(pipeline.classes) else []
    values = rates > 0.5
    rivals: list[slice | list[int]] = [*pipeline.groups, classes]
    for columns in filter(None, rivals):
        among = rates[:, columns]
        values[:, columns] = among.argmax(axis=1)[:, None] == np.arange(among.shape[1])
    order = [*classes, *(atom for atom in range(len(pipeline.atoms)) if atom not in classes)]
    return Observations(
        tuple(pipeline.atoms[atom] for atom in order), values[:, order], len(classes), data.groups
    )
