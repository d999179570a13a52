"""Running masked copies of an image, with no noise."""

from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray

from sensecert.deadline import Stop
from sensecert.inputs import Tensor
from sensecert.pipeline.load import Pipeline
from sensecert.pipeline.masking import Masks, Pairs
from sensecert.sampling.devices.cpu import Device
from sensecert.sampling.runner import Network, load_network
from sensecert.sampling.tally import check_scores, hard_votes
from sensecert.sampling.tiling import Tiling
from sensecert.sampling.votes import Ballots


class MaskedReader:
    """A pair of masks always runs in the same row of a batch of the same shape, so it rounds the same way."""

    def __init__(self, pipeline: Pipeline, device: Device, networks: Sequence[Network]) -> None:
        """`networks` are those of the pipeline's sensors, each with all its tiles."""
        self._name, self._masking, self._workers = pipeline.name, pipeline.masking, device.workers
        if self._masking.has_model:
            networks = [load_network(pipeline, Tiling([self._masking.sensors]), device, narrowing=False)]
        self._networks = [network.plain or network for network in networks]
        # For each sensor of each network, the places [tiles, votes] of its votes in a ballot.
        places = self._masking.places
        self._places = [
            [np.unique(places[atoms], axis=1) for atoms in n.tiling.atoms] for n in self._networks
        ]

    def votes(self, x: Tensor, masks: Masks, pairs: Pairs, stop: Stop) -> Ballots:
        ballots = np.empty((len(pairs), len(self._masking.choices)), np.int32)
        batches, fill = masks.batches(pairs), np.float32(self._masking.fill)
        channels = (slice(None),) * self._masking.spec.image_axes("sticker")[0]
        hidden = [(*channels, *mask) for mask in masks.each]
        unclaimed = iter(range(len(batches)))  # shared by the lanes; taking from a range's iterator is atomic

        def lane() -> Generator[None, None, None]:
            batch = np.empty((masks.rows, *x.shape), np.float32)
            images = list(batch)
            for index in unclaimed:
                used = np.flatnonzero(batches[index] >= 0)
                passes = batches[index, used]
                batch[:] = x
                for row, (first, second) in zip(used.tolist(), pairs[passes].tolist(), strict=True):
                    images[row][hidden[first]] = images[row][hidden[second]] = fill
                for network, places in zip(self._networks, self._places, strict=True):
                    stop.check()
                    for where, votes in zip(places, _read(network, batch, used), strict=True):
                        ballots[passes[:, None, None], where] = votes
                    yield

        self._workers.finish([lane() for _ in batches[: self._workers.count]], stop, self._name)
        return ballots


def _read(network: Network, batch: Tensor, used: NDArray[np.intp]) -> list[Ballots]:
    """Each sensor's votes [used rows, tiles, votes]."""
    tiling, found = network.tiling, []
    tiles = batch if tiling.windows[0].is_whole else batch.reshape(len(batch), -1).take(tiling.places, axis=1)
    for sensor, every in zip(
        network.sensors, network.scores_on_host(tiles.reshape(-1, *network.shape)), strict=True
    ):
        check_scores(sensor, scores := every.reshape(len(batch), len(tiling), -1)[used])
        found.append(hard_votes(sensor, scores).reshape(*scores.shape[:2], -1))
    return found
