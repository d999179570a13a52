"""From trunks to a network that maps a batch of inputs to logits [batch, atoms]."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from sensecert.errors import InvalidRequestError, suggest
from sensecert_export.knowledge import Knowledge
from sensecert_export.reading import Reading
from sensecert_export.trunks import Shape, small
from sensecert_reasoning import canonical_atom


@dataclass(frozen=True)
class Part:
    """Attributes that get a feature extractor of their own, which sees only `input[region]`."""

    atoms: tuple[str, ...]
    region: tuple[slice, ...] = ()


def build_network(
    knowledge: Knowledge,
    shape: Shape,
    trunk: Callable[[Shape], nn.Module] = small,
    *,
    separate: bool = False,
    parts: Sequence[Part] = (),
) -> nn.Module:
    """A network that maps a batch of inputs of `shape` to a logit for each of `knowledge.atoms`.

    `trunk` makes a feature extractor for a shape. Attributes that are in none of the `parts` share the
    classes' feature extractor, or with `separate` have one each.
    """
    left = list(knowledge.attributes)
    for atom in (canonical_atom(atom) for part in parts for atom in part.atoms):
        if atom not in left:
            problem = "is in two parts" if atom in knowledge.attributes else "is no attribute"
            raise InvalidRequestError(f"{atom!r} {problem}; {suggest(atom, left)}")
        left.remove(atom)
    own = [Part((atom,)) for atom in left] if separate else []
    parts = [Part(knowledge.classes + (() if separate else tuple(left))), *own, *parts]
    branches = [_branch(part, shape, trunk) for part in parts]
    if len(branches) == 1:
        return branches[0]
    outputs = [canonical_atom(atom) for part in parts for atom in part.atoms]
    return Branches(branches, [outputs.index(atom) for atom in knowledge.atoms])


def reader_network(reading: Reading, shape: Shape, trunk: Callable[[Shape], nn.Module] = small) -> nn.Module:
    """A network that maps a batch of tiles, cut from inputs of `shape`, to a logit for each value."""
    return _branch(Part(reading.values), reading.tile_shape(shape), trunk)


def headed(trunk: Callable[[Shape], nn.Module], shape: Shape, outputs: int) -> nn.Sequential:
    """A feature extractor for inputs of `shape`, and a linear layer from its features to logits."""
    try:
        features = trunk(shape)
        width = features.eval()(torch.zeros(2, *shape)).shape[1]
    except (ValueError, RuntimeError) as error:
        raise InvalidRequestError(
            f"this network cannot read inputs of shape {list(shape)}: {error}"
        ) from None
    return nn.Sequential(features.train(), nn.Linear(width, outputs))


@torch.no_grad()
def output_shape(network: nn.Module, shape: Shape) -> object:
    """The shape of what a network gives for a batch of 2, or the name of its type if that is no tensor."""
    logits = copy.deepcopy(network).cpu().eval()(torch.zeros(2, *shape))
    return getattr(logits, "shape", type(logits).__name__)


class Branches(nn.Module):
    """Runs several networks on one input, and picks `columns` from their outputs laid side by side."""

    columns: Tensor

    def __init__(self, branches: Sequence[nn.Module], columns: Sequence[int]) -> None:
        super().__init__()
        self.branches = nn.ModuleList(branches)
        self.register_buffer("columns", torch.tensor(columns))

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.cat([branch(inputs) for branch in self.branches], dim=1).index_select(1, self.columns)


class _Crop(nn.Module):
    def __init__(self, region: tuple[slice, ...]) -> None:
        super().__init__()
        self.region = (slice(None), *region)

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs[self.region]

    def extra_repr(self) -> str:
        return repr(self.region)


def _branch(part: Part, shape: Shape, trunk: Callable[[Shape], nn.Module]) -> nn.Module:
    crop, probe = _Crop(part.region), torch.zeros(2, *shape)
    if len(part.region) > len(shape) or not (probe := crop(probe)).numel():
        raise InvalidRequestError(f"the part for {part.atoms[0]!r} lies outside the input, {list(shape)}")
    return nn.Sequential(crop, *headed(trunk, tuple(probe.shape[1:]), len(part.atoms)))
