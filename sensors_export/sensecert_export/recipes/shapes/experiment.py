"""Trains on the examples of one file, and certifies the answers to the questions of another."""

import json
import logging
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from statistics import fmean

import torch

from sensecert.certifier import Certifier
from sensecert.errors import InvalidRequestError, suggest
from sensecert.evaluation.tables import Table, percents
from sensecert.files.folders import require_free, staged_folder
from sensecert.request import check_draws
from sensecert_export.recipes.shapes.baseline import ANSWERS, learn_baseline, write_baseline
from sensecert_export.recipes.shapes.examples import Examples
from sensecert_export.recipes.shapes.learning import (
    clean_accuracy,
    learn_concepts,
    learn_new_concept,
    learn_parser,
)
from sensecert_export.recipes.shapes.network import ModuleNetwork
from sensecert_export.recipes.shapes.parser import Parser
from sensecert_export.recipes.shapes.serving import write_modules
from sensecert_export.training import Training

log = logging.getLogger(__name__)

RADII = (0.0, 0.5, 1.0, 1.5, 2.0, 2.5)  # in sigmas
SHOTS = (5, 10, 20, 40)  # the numbers of examples from which the new concept is learned
REPEATS = 10  # each with other examples


@dataclass(frozen=True)
class Result:
    test_examples: int
    test_questions: int
    parsed: int  # the test questions that got their own program
    majority: float  # the share of the commoner answer
    radii: list[float]
    certified: dict[str, list[float]]  # by method, the share that is right and proved at each radius
    new_concept: str
    new_examples: int  # the test examples that ask about it
    new_majority: float
    few_shot: dict[int, list[float]]  # by number of examples, each repeat's accuracy without noise

    def text(self) -> str:
        certified = Table(
            ["certified accuracy %, at radius", *map("{:g}".format, self.radii)],
            [[method, *percents(shares)] for method, shares in self.certified.items()],
        )
        few_shot = Table(
            ["accuracy % without noise, after examples", *map(str, self.few_shot)],
            [
                [name, *percents(map(summary, self.few_shot.values()))]
                for name, summary in ((f"mean of {REPEATS} repeats", fmean), ("worst", min))
            ],
        )
        return (
            f"Parsed {self.parsed} of {self.test_questions} test questions exactly. "
            f"Of {self.test_examples:,} examples, {self.majority:.1%} have the commoner answer.\n\n"
            f"{certified.text()}\n\n"
            f"The new concept {self.new_concept} is tested on the {self.new_examples:,} that ask about it, "
            f"of which {self.new_majority:.1%} have the commoner answer.\n\n{few_shot.text()}\n"
        )


@dataclass(frozen=True)
class Experiment:
    sigma: float
    steps: int
    samples: int
    new_concept: str  # a second network first learns without the questions about it
    limit: int | None = None
    seed: int = 0

    def run(self, train: Path, test: Path, out: Path) -> Result:
        """Writes the pipelines `shapes`, `new-concept` and `baseline/*`, and a summary, to the new `out`."""
        require_free(out)
        check_draws(self.samples, "samples")
        training = Training(self.sigma, self.steps, batch=64, draws=2, weight_decay=0.05)
        torch.manual_seed(self.seed)
        taught, given = Examples.load(train), Examples.load(test)
        parser = learn_parser(taught)
        # From here on, the test's own programs serve only to mark the parser.
        asked = replace(given, programs=[*map(parser.parse, given.questions)])
        pairs = zip(given.questions, given.programs, asked.programs, strict=True)
        parsed = {question: own == found for question, own, found in pairs}
        old, new_taught, new_asked = self._hold_back(taught, asked)
        if self.limit:
            asked, new_asked = asked.sample(self.limit), new_asked.sample(self.limit)

        with staged_folder(out) as folder:
            log.info("learning the concepts")
            write_modules(folder / "shapes", learn_concepts(taught, training), parser, self.sigma)
            log.info("learning the baseline")
            baseline = learn_baseline(taught, training)
            pipelines = write_baseline(folder / "baseline", baseline, list(parsed), self.sigma)
            log.info("learning the concepts other than %s", self.new_concept)
            known = learn_concepts(old, training)
            few_shot, extended, few = self._few_shot(known, new_taught, new_asked)
            write_modules(folder / "new-concept", extended, learn_parser(old, few), self.sigma)

            log.info("certifying")
            certified = {
                "modules": self._certified(asked, dict.fromkeys(parsed, folder / "shapes")),
                "no program": self._certified(asked, pipelines, programs=False),
                f"{self.new_concept} from {SHOTS[-1]} examples": self._certified(
                    new_asked, dict.fromkeys(parsed, folder / "new-concept")
                ),
            }
            result = Result(
                test_examples=len(asked),
                test_questions=len(parsed),
                parsed=sum(parsed.values()),
                majority=asked.majority,
                radii=[self.sigma * radius for radius in RADII],
                certified=certified,
                new_concept=self.new_concept,
                new_examples=len(new_asked),
                new_majority=new_asked.majority,
                few_shot=few_shot,
            )
            summary = json.dumps(asdict(self) | asdict(result), indent=2)
            (folder / "summary.json").write_text(f"{summary}\n", "utf-8")
        return result

    def _hold_back(self, taught: Examples, asked: Examples) -> tuple[Examples, Examples, Examples]:
        """The training examples without the new concept, those about it, and the test's about it."""
        new, shared = self.new_concept, set(taught.names("attend")) & set(asked.names("attend"))
        if new not in shared:
            raise InvalidRequestError(
                f"both files must ask about the new concept {new!r}; {suggest(new, sorted(shared))}"
            )
        old = taught.without(new)
        for kind in ("attend", "re-attend"):
            if lost := sorted(set(taught.names(kind)) - {new, *old.names(kind)}):
                raise InvalidRequestError(
                    f"cannot hold back the questions about {new}, since only those use {', '.join(lost)}"
                )
        return old, taught.about(new), asked.about(new)

    def _few_shot(
        self, known: ModuleNetwork, taught: Examples, asked: Examples
    ) -> tuple[dict[int, list[float]], ModuleNetwork, Examples]:
        """Each repeat's accuracy, and the network and examples of the last one, whatever its accuracy."""
        accuracy: dict[int, list[float]] = {shots: [] for shots in SHOTS}
        for shots in SHOTS:
            for _ in range(REPEATS):
                extended = learn_new_concept(known, self.new_concept, few := taught.sample(shots))
                accuracy[shots].append(clean_accuracy(extended, asked))
        return accuracy, extended, few

    def _certified(
        self, asked: Examples, pipelines: Mapping[str, Path], *, programs: bool = True
    ) -> list[float]:
        """The share that is right and proved at each radius. An abstention is wrong."""
        radii = []
        for question, pipeline in pipelines.items():
            some = asked.take([row for row, each in enumerate(asked.questions) if each == question])
            if not len(some):
                continue
            query = Parser.load(pipeline).parse(question).query if programs else None
            with Certifier(pipeline, workers=torch.get_num_threads()) as certifier:
                found = [
                    certifier.certify(scene.numpy(), samples=self.samples, query=query)
                    for scene in some.scenes
                ]
            radii += [c.radius for c, yes in zip(found, some.answers, strict=True) if c.label == ANSWERS[yes]]
        return [sum(found >= self.sigma * radius for found in radii) / len(asked) for radius in RADII]
