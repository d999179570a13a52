"""The gradient of smoothed sensors from forward passes alone.

Stein's identity: the gradient of E[f(x + e)] is E[f(x + e) e] / sigma^2. Three things cut its noise: f is a
score and not a vote, draws come in pairs e and -e, and the gradient found so far is a control variate.
Nothing here is proved. It only steers the search.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtri

from sensecert.certifier import Certifier
from sensecert.deadline import Stop
from sensecert.inputs import Tensor
from sensecert.pipeline.sensors import Sensor
from sensecert.sampling.runner import Network
from sensecert.sampling.tally import ScoreArray, tally
from sensecert.sampling.votes import Votes
from sensecert_reasoning.arrays import Floats

FEW_VOTES = 4  # with fewer on one side, votes cannot say how far an atom is from changing
HUGE_SCORE = 1e9  # stands in for a masked column's infinity

# One worker's sums: [3, atoms] of votes, margins and squared margins, and for each network [2, tiles, values]
# of the noise, weighted by the response to it and by the response that the guess predicts.
_Sums = tuple[Floats, dict[Network, Floats]]


@dataclass(frozen=True)
class Survey:
    """The sensors around one point. An atom's margin on a draw is positive when it gets the vote."""

    probits: Floats  # [atoms]: of the smoothed sensors
    spreads: Floats  # [atoms]: the standard deviations of the margins
    gradient: Floats  # in the input's shape: of the expected sum of the margins, weighted by `mix`
    draws: int


def survey(certifier: Certifier, x: Tensor, mix: Floats, guess: Floats, draws: int) -> Survey:
    """At least `draws` draws around `x`. A `guess` at the gradient lowers the noise, at any scale."""
    sampler, sigma, pairs = certifier.sampler, certifier.pipeline.sigma, math.ceil(draws / 2)
    points = {
        n: [n.project(each).astype(np.float32).reshape(len(n.tiling), -1) for each in (x, guess)]
        for n in sampler.networks
    }

    def start() -> _Sums:
        return np.zeros((3, len(mix))), {n: np.zeros((2, *centre.shape)) for n, (centre, _) in points.items()}

    def add(network: Network, noisy: Tensor, rows: int, sums: _Sums) -> None:
        (centre, known), (totals, moments) = points[network], sums
        noise = sampler.device.to_host(noisy[:rows]).reshape(rows, *centre.shape) - centre
        batch = np.concatenate([centre + noise, centre - noise]).reshape(-1, *network.shape)
        mixed = np.zeros((2 * rows, len(centre)))  # each tile's own, since they all have the same noise
        every = zip(network.sensors, network.tiling.atoms, network.scores_on_host(batch), strict=True)
        for sensor, atoms, scores in every:
            margins = _margins(sensor, scores).reshape(-1, *atoms.shape)
            (votes,) = tally(sensor, scores.reshape(margins.shape), [slice(None)])
            totals[:, atoms] += votes, margins.sum(0), np.square(margins).sum(0)
            mixed += np.einsum("rta,ta->rt", margins, mix[atoms])
        # Without BLAS, whose idle threads would spin on the samplers' cores.
        responses = [(mixed[:rows] - mixed[rows:]) / 2, np.einsum("rti,ti->rt", noise, known)]
        moments[network] += np.einsum("krt,rti->kti", np.array(responses, np.float32), noise)

    lanes, gradient = sampler.sample(x, pairs, Stop(), start, add), np.zeros(x.shape)
    for network, (_, known) in points.items():
        found, echo = np.sum([moments[network] for _, moments in lanes], axis=0) / (pairs * sigma**2)
        # The control variate: `echo` estimates `known`, so subtract its error, scaled by least squares.
        if known.any():
            found -= (echo - known) * (found * known).sum() / (echo * known).sum()
        gradient += network.lift(found, x.shape)

    draws, (counts, total, squares) = 2 * pairs, np.sum([atoms for atoms, _ in lanes], axis=0)
    means = total / draws
    spreads = np.sqrt(np.maximum(squares / draws - means**2, 1e-12 * means**2 + 1e-30))

    # Where votes are nearly unanimous, margins still rank the atoms. They are damped, being not Gaussian.
    probits = ndtri(Votes(counts, draws).frequencies)
    beyond = np.log1p(np.maximum(np.abs(means / spreads) - np.abs(probits), 0))
    unseen = np.minimum(counts, draws - counts) < FEW_VOTES
    probits += unseen * np.sign(probits) * np.minimum(beyond, 3)
    return Survey(probits, spreads, gradient, draws)


def _margins(sensor: Sensor, scores: ScoreArray) -> Floats:
    """By how much, in logits, each atom wins or loses each draw's vote: [draws, atoms]."""
    logits = scores.astype(np.float64).clip(-HUGE_SCORE, HUGE_SCORE)
    if sensor.probabilities:
        against = 0.0 if sensor.categorical else np.log((1 - logits).clip(1e-8))
        logits = np.log(logits.clip(1e-38)) - against
    if not sensor.categorical:
        return logits
    second, first = np.sort(logits, axis=1)[:, -2:].T[..., None]
    return np.asarray(logits - np.where(logits == first, second, first))
