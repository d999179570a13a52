"""Which rival world to attack, when a pipeline decides by world. Nothing here is proved."""

import numpy as np

from sensecert.falsifying.search import distance_to_change
from sensecert.pipeline.load import Pipeline
from sensecert_reasoning import World
from sensecert_reasoning.arrays import Floats

KNEE = 0.75  # the share of the cap from which probits are eased towards it


def world_lead(pipeline: Pipeline, query: str | None, expected: str, probits: Floats) -> Floats:
    """The lead over the nearest rival world at `probits` [rows, atoms]. It depends only on where they differ.

    Once another answer wins, this is minus that answer's own lead, which is what a confirmation must prove.
    """
    deciding, here = pipeline.deciding.asking(query), probits[0]
    predictor, question, best = deciding.predictor, deciding.question, deciding.best(here)
    cap = np.array([sensor.cap for sensor in pipeline.sensors for _ in sensor.names])
    side = 1 if deciding.label_of(best) == expected else -1

    def differences(rival: World) -> Floats:
        return np.subtract(best.values, rival.values, dtype=np.float64)[: len(here)]

    def lead(rival: World, at: Floats) -> Floats:
        """A sensor that was pushed past the cap gives no more. One still to move counts in full."""
        sensed = np.maximum(side * differences(rival) * at, -cap) @ predictor.scale
        return np.asarray(sensed + side * (predictor.penalty(best) - predictor.penalty(rival)))

    def distance(rival: World) -> float:
        return abs(float(lead(rival, here))) * distance_to_change(
            pipeline, differences(rival) * predictor.scale
        )

    # All sensors past the cap count alike, so easing them keeps the weakest the nearest. The rival with the
    # next best score is tried too, so that the attack does not rest on the search that it is to check.
    size, knee = np.abs(here), KNEE * cap
    eased = np.sign(here) * np.minimum(size, knee + (cap - knee) * np.tanh(size / knee - 1).clip(0))
    nearest = predictor.standing(question, best, np.stack([eased, eased])).rival
    rivals = list(filter(None, [nearest, predictor.runner_up(question, eased, best)[0]]))
    return lead(min(rivals, key=distance), probits) if rivals else np.ones(len(probits))
