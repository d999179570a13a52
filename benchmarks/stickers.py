"""How long a certificate against a sticker takes, and what real stickers do to its label.

Run it as `python -m benchmarks.stickers IMAGES`, on labelled road signs. It fails if a sticker changes a
certified label.
"""

import time
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path

import click
import numpy as np

from benchmarks.measuring import table
from sensecert import Certifier, Threat
from sensecert.datasets import load_dataset
from sensecert.sampling.runner import load_network
from sensecert.sampling.tiling import Tiling

ROUNDS, CANDIDATES = 40, 48
Scores = Callable[[np.ndarray], np.ndarray]
Tally = Counter[tuple[str, str, bool]]  # by kind of sticker, what it attacked, and whether that changed


class Attacker:
    """Puts stickers on images [channels, rows, columns] in [0, 1], against the `scores` of one clean pass."""

    def __init__(self, scores: Scores, size: int, others: list[np.ndarray]) -> None:
        self.scores, self.size, self.others = scores, size, others
        self.rng = np.random.default_rng(0)

    def stickers(self, x: np.ndarray, places: int) -> Iterator[tuple[str, np.ndarray]]:
        label, shape = int(self.scores(x[None]).argmax()), (len(x), self.size, self.size)
        for square in self._weak_squares(x, label, places):
            yield "random", self._stuck(x, square, self.rng.random((1, *shape)))[0]
            copies = np.stack([other[square] for other in self.others])
            yield "copied", self._worst(self._stuck(x, square, copies), label)
            found = x
            for turn in range(ROUNDS):
                redrawn = self.rng.random((CANDIDATES, *shape)) < max(0.8**turn, 0.04)
                contents = np.where(redrawn, self.rng.integers(2, size=redrawn.shape), found[square])
                found = self._worst(np.concatenate([found[None], self._stuck(x, square, contents)]), label)
            yield "optimised", found

    def _weak_squares(self, x: np.ndarray, label: int, count: int) -> list[tuple[slice, ...]]:
        """One anywhere, after those where noise does the most harm."""
        corners = np.ndindex(*(side - self.size + 1 for side in x.shape[1:]))
        squares = [np.s_[:, top : top + self.size, left : left + self.size] for top, left in corners]
        noise = self.rng.integers(2, size=(1, *x[squares[0]].shape))
        leads = self._leads(np.concatenate([self._stuck(x, square, noise) for square in squares]), label)
        return [squares[i] for i in (*leads.argsort()[: count - 1], self.rng.integers(len(squares)))]

    def _stuck(self, x: np.ndarray, square: tuple[slice, ...], contents: np.ndarray) -> np.ndarray:
        images = np.repeat(x[None], len(contents), axis=0)
        images[:, *square] = contents
        return images

    def _leads(self, images: np.ndarray, label: int) -> np.ndarray:
        scores = self.scores(images)
        return np.asarray(scores[:, label] - np.delete(scores, label, axis=1).max(axis=1))

    def _worst(self, images: np.ndarray, label: int) -> np.ndarray:
        return np.asarray(images[self._leads(images, label).argmin()])


def timings(
    certifier: Certifier, scores: Scores, images: list[np.ndarray], size: int
) -> Iterator[list[object]]:
    found, rows = defaultdict(list), certifier.pipeline.masking.masks(size).rows
    for x in images:
        start = time.process_time()
        c = certifier.certify(x, threat=Threat(sticker=size))
        spent, batch = time.process_time() - start, np.repeat(x[None], rows, axis=0)
        start = time.process_time()
        for _ in range(10):
            scores(batch)
        alone = (time.process_time() - start) / 10 / rows
        for group in ("all", "certified" if c.certified else "not certified"):
            found[group].append(
                [c.samples, 1e3 * c.seconds, 1e3 * spent, 1e6 * spent / c.samples, 1e6 * alone]
            )
    for group, each in sorted(found.items()):
        passes, *times = np.median(each, axis=0).tolist()
        yield [group, len(each), round(passes), *times, float(np.quantile(each, 0.95, axis=0)[1])]


def attacks(certifier: Certifier, attacker: Attacker, images: list[np.ndarray], places: int) -> Tally:
    threat, counts = Threat(sticker=attacker.size), Tally()
    for x in images:
        clean, plain = certifier.certify(x, threat=threat), attacker.scores(x[None]).argmax()
        for kind, attacked in attacker.stickers(x, places):
            after = certifier.certify(attacked, threat=threat)
            pairs = zip(
                ["class", *(level.name for level in clean.levels)],
                [(c.label, c.certified) for c in (clean, *clean.levels)],
                [c.label for c in (after, *after.levels)],
                strict=True,
            )
            for name, (label, certified), new in pairs:
                counts[kind, f"{'' if certified else 'un'}certified {name}", new != label] += 1
            fooled = bool(attacker.scores(attacked[None]).argmax() != plain)
            counts[kind, "one clean pass", fooled] += 1
            counts[kind, "one clean pass, of certified inputs", fooled] += bool(clean.certified)
    return counts


@click.command()
@click.argument("images", type=click.Path(exists=True, path_type=Path))
@click.option("--pipeline", default="signs", help="One with a sticker model, or with one class sensor first.")
@click.option("--size", default=5, help="The sticker's side in pixels.")
@click.option("--count", default=30, help="How many images to use, chosen at random.")
@click.option("--places", default=3, help="Where to put each kind of sticker on each image; 0 only times.")
@click.option("--workers", type=int)
def main(images: Path, pipeline: str, size: int, count: int, places: int, workers: int | None) -> None:
    with Certifier(pipeline, provider="cpu", workers=workers) as certifier:
        loaded = certifier.pipeline
        data = load_dataset(images, loaded.input, loaded.classes)
        chosen = [data.input(row) for row in np.random.default_rng(0).permutation(len(data))[:count]]
        tiling = Tiling([loaded.masking.sensors[:1]])
        network = load_network(loaded, tiling, certifier.sampler.device, narrowing=False)

        def scores(batch: np.ndarray) -> np.ndarray:
            return network.scores(batch)[0]

        columns = ["inputs", "count", "passes", "ms", "processor ms", "processor us a pass", "network alone"]
        table("Medians", [*columns, "ms at 95%"], timings(certifier, scores, chosen, size))
        if not places:
            return
        counts = attacks(certifier, Attacker(scores, size, chosen), chosen, places)
    kinds, targets = ["random", "copied", "optimised"], sorted({target for _, target, _ in counts})

    def cell(kind: str, target: str) -> str:
        return f"{counts[kind, target, True]} of {counts[kind, target, True] + counts[kind, target, False]}"

    table("Labels changed", ["label", *kinds], ([each, *(cell(k, each) for k in kinds)] for each in targets))
    if any(counts[kind, each, True] for kind in kinds for each in targets if each.startswith("certified")):
        raise click.ClickException("a sticker changed a certified label")


if __name__ == "__main__":
    main()
