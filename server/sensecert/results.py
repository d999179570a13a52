"""What callers get back, the same from the library and from the client."""

from dataclasses import dataclass
from enum import StrEnum
from typing import TYPE_CHECKING

from sensecert.images.framing import Framing
from sensecert.images.masks import PixelMask
from sensecert.threat import Threat

if TYPE_CHECKING:
    from sensecert.inputs import InputSpec
    from sensecert_reasoning import Spelling

CERTIFICATE_FORMAT = 2


class Reason(StrEnum):
    """Why no label could be proved."""

    TOO_CLOSE = "too_close"
    TOO_FEW_SAMPLES = "too_few_samples"
    DEADLINE = "deadline"


@dataclass(frozen=True)
class Abstention:
    """Why there is no label, and what would help.

    `ceiling` is the radius that unanimous votes would prove on this budget. `samples_needed` is a forecast
    from the votes so far, or None if no allowed budget looks large enough.
    """

    reason: Reason
    message: str
    ceiling: float
    samples_needed: int | None


@dataclass(frozen=True)
class Marginal:
    """Bounds on a class's probability. They always hold, and are the tightest possible if `exact`."""

    lower: float
    upper: float
    exact: bool


@dataclass(frozen=True)
class Reading:
    """One atom's votes, its confidence interval at the input, and the significance level of each end."""

    atom: str
    votes: float
    low: float
    high: float
    alpha_low: float
    alpha_high: float


@dataclass(frozen=True)
class Witness:
    """One sensed atom in the worst case for the label."""

    atom: str
    high: bool  # the end of its interval that the worst case takes
    cost: float  # the part of the leader's lead, in log probability, that this takes away


@dataclass(frozen=True)
class Tension:
    """A rule that the sensors' readings contradict, with its place in the rules file and how strongly."""

    place: str
    text: str
    strength: float


@dataclass(frozen=True)
class Change:
    """The sensed atoms of one part of the input that are true only `before` a change, and only `after` it."""

    part: int  # counted from 0, in the order of the parts' first atoms
    before: tuple[str, ...]
    after: tuple[str, ...]
    replaced: bool  # whether the threat replaces the whole part


@dataclass(frozen=True)
class RadiusExplanation:
    """What stops the radius from being larger.

    A pipeline that decides by world gives `differences` and `corrections` in place of `corner` and
    `tensions`. Its `rival` is empty if the threat can bring about no other label.
    """

    rival: str
    corner: tuple[Witness, ...]  # every sensed atom, the most costly first
    tensions: tuple[Tension, ...]  # the rules that the sensors strain most
    differences: tuple[Change, ...] = ()  # from the leader to the rival
    corrections: tuple[Change, ...] = ()  # from what the sensors read to what the rules made of it


@dataclass(frozen=True)
class Level:
    """The label at one more level of a hierarchy, such as a sign's group. It holds like the main one."""

    name: str
    label: str | None
    radius: float
    certified: bool | None


@dataclass(frozen=True)
class Ball:
    """Fresh votes around one edit of the input. Such balls together cover every edit that a threat allows.

    Its intervals share `alpha` in the same proportions as the certificate's own readings and pools.
    """

    edit: tuple[float, ...]  # the degrees, the gain, or the pixels down and to the right
    reaches: tuple[float, ...]  # the L2 radius that it proves for the label and for each level, or 0
    draws: int
    votes: tuple[float, ...]  # for each sensed atom
    alpha: float


@dataclass(frozen=True)
class InputRadius:
    """How far one of several named inputs may move, if the others stay as they are."""

    input: str
    radius: float


@dataclass(frozen=True)
class Timings:
    """Seconds spent in each stage."""

    decoding: float
    sampling: float
    reasoning: float


@dataclass(frozen=True)
class Certificate:
    """Unless an event of probability `alpha` occurred, `label` holds for every input within `radius`.

    `label` is None when the pipeline abstains. `radius` is an L2 distance in the units of the decoded input,
    rounded down. `certified` says whether the requested radius was proved, and is None if none was requested.
    `answer` lists the true atoms if the pipeline answers with a predicate, and `label` is then their short
    form. `levels` are the labels at the other levels of a hierarchy.
    The other fields are the evidence, and are those of the gRPC message of the same name.
    """

    label: str | None
    radius: float
    certified: bool | None
    requested_radius: float | None
    abstention: Abstention | None
    leader: str  # the most likely class, proved or not
    marginal: Marginal | None  # the leader's, at the input itself; None if the pipeline decides by world
    marginal_at_radius: Marginal | None  # the leader's, for every input within the radius
    samples: int  # every draw that was counted
    draws: int  # those behind `readings`
    readings: tuple[Reading, ...]
    sigma: float
    alpha: float
    method: str
    pipeline: str
    digest: str
    input_digest: str  # of the decoded tensor, as little-endian float32
    seconds: float
    timings: Timings
    threat: Threat
    explanation: RadiusExplanation | None
    format: int = CERTIFICATE_FORMAT
    answer: tuple[str, ...] | None = None
    query: str | None = None
    levels: tuple[Level, ...] = ()
    pools: tuple[Reading, ...] = ()  # the votes for sets of one sensor's atoms
    radii: tuple[InputRadius, ...] = ()
    time: str = ""  # when it was made, in UTC, as ISO 8601; empty in format 1, as is `statement`
    grey_levels: float | None = None  # for an image, `radius` as a root-mean-square change in levels of 255
    statement: str = ""  # what it holds against and which predictor it is about, in plain words
    refusal: str | None = None  # why the label is not certified against the edit that the threat names
    balls: tuple[Ball, ...] = ()  # the evidence against a turn, a gain or a shift
    mask: PixelMask | None = None  # in place of `label`, if the pipeline gives one for each pixel


@dataclass(frozen=True)
class Prediction:
    """Unless an event of probability alpha occurred, `label` is the smoothed pipeline's."""

    label: str | None
    abstention: Abstention | None
    samples: int

    @staticmethod
    def of(certificate: Certificate) -> "Prediction":
        return Prediction(certificate.label, certificate.abstention, certificate.samples)


@dataclass(frozen=True)
class SensorInfo:
    """A sensor's atoms, whether they exclude each other, and whether it sums probabilities, not votes."""

    atoms: tuple[str, ...]
    categorical: bool
    soft: bool


@dataclass(frozen=True)
class InputInfo:
    """One of a pipeline's named inputs."""

    name: str
    shape: tuple[int, ...]
    range: tuple[float, float] | None
    sigma: float
    framing: Framing | None = None


@dataclass(frozen=True)
class LevelInfo:
    """A level of a hierarchy, with each class's label there. That is "" if the hard rules leave it open."""

    name: str
    labels: tuple[str, ...]


@dataclass(frozen=True)
class PipelineInfo:
    """What a server tells of a pipeline: its version, the input that it takes, and its sensors."""

    name: str
    digest: str
    sigma: float
    shape: tuple[int, ...]
    range: tuple[float, float] | None
    classes: tuple[str, ...]
    atoms: tuple[str, ...]
    sensors: tuple[SensorInfo, ...] = ()
    answer: str | None = None  # the predicate that it answers with, if it has no classes
    inputs: tuple[InputInfo, ...] = ()  # if it has named ones, `shape` is that of them all, joined
    levels: tuple[LevelInfo, ...] = ()
    answer_atoms: tuple[str, ...] = ()  # all those of the predicate `answer`
    answer_by_place: bool = False  # whether a label has one value for each place, or else lists its atoms
    framing: Framing | None = None  # how it fits a picture to its input; an older server does not say
    gives_masks: bool = False

    @property
    def labels(self) -> tuple[str, ...]:
        """Its classes, and their labels at each level."""
        return (*self.classes, *(label for level in self.levels for label in level.labels))

    @property
    def spelling(self) -> "Spelling | None":
        """How its labels stand for the atoms of `answer`, if it has one."""
        from sensecert_reasoning import Spelling  # a client starts faster without it

        return (
            Spelling(self.answer, self.answer_atoms, by_place=self.answer_by_place) if self.answer else None
        )

    @property
    def spec(self) -> "InputSpec":
        from sensecert.inputs import InputSpec  # the command line starts faster without NumPy

        named = {x.name: InputSpec(x.shape, x.range, {}, x.framing or Framing()) for x in self.inputs}
        return InputSpec(self.shape, self.range, named, self.framing or Framing())
