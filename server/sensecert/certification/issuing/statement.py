"""What a certificate says, in plain words.

`verify` compares a stored statement word for word, so the wording is part of the certificate's format.
"""

import math
from collections.abc import Iterator

from sensecert.files.printing import exact, round_down
from sensecert.images.masks import NO_LABEL, PixelMask
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import Pipeline
from sensecert.results import Certificate, Level
from sensecert.threat import Threat

_BELOW = 1 - 1e-12  # more than makes up for the rounding of a few products


def misstated(c: Certificate, pipeline: Pipeline) -> Iterator[str]:
    """Where its words or grey levels depart from its other fields. Format 1 has neither."""
    if c.grey_levels not in (None, grey_levels(c, pipeline)):
        yield "its grey levels do not follow from its radius"
    if c.statement not in ("", statement(c, pipeline)):
        yield "its statement is not what its other fields say"


def statement(c: Certificate, pipeline: Pipeline) -> str:
    """All that `c` claims, against which attacker, and about which predictor."""
    if c.mask and pipeline.pixels:
        return " ".join([*_of_pixels(c, c.mask, pipeline.pixels.classes), _predictor(c, pipeline)])
    claims = _under_an_edit(c, pipeline.input) if c.threat.edit else _within_a_radius(c, pipeline)
    return " ".join([*claims, _predictor(c, pipeline)])


def in_grey_levels(radius: float, spec: InputSpec) -> float | None:
    """An L2 distance as the root-mean-square change of an image's values, in 255ths of their range."""
    if spec.range is None or not spec.is_image:
        return None
    low, high = spec.range
    return math.floor(1e4 * _BELOW * 255 * radius / (high - low) / math.sqrt(math.prod(spec.shape))) / 1e4


def edit_in_words(threat: Threat) -> str:
    """Every image that the threat's edit can make."""
    if threat.sticker is not None:
        return f"any content in any one square of {threat.sticker} x {threat.sticker} pixels"
    if threat.rotate is not None:
        degrees = _counted(threat.rotate, "degree")
        return f"every bilinear turn about the centre of up to {degrees} either way, with the edges repeated"
    if threat.gain is not None:
        return (
            "every gain from {} to {}, which multiplies each value and clips it to the input's range".format(
                *map(exact, threat.gain)
            )
        )
    pixels = _counted(threat.translate or 0, "whole pixel")
    return f"every shift of up to {pixels} along each axis, with the edges repeated"


def grey_levels(c: Certificate, pipeline: Pipeline) -> float | None:
    """None for a certificate against an edit, unless it has a radius too."""
    return None if c.threat.edit and not c.radius else in_grey_levels(c.radius, pipeline.input)


def _within_a_radius(c: Certificate, pipeline: Pipeline) -> Iterator[str]:
    if c.label is None:
        yield "No label is proved." if c.levels else "No label is proved, so the pipeline abstains."
    else:
        distance = f"an L2 distance of {round_down(c.radius)}"
        yield f"{_subject(c, c)} holds for every input within {distance} of this one."
        if (grey := grey_levels(c, pipeline)) is not None:
            yield f"That is a root-mean-square change of {round_down(grey, 2)} grey levels, out of 255."
        if radii := pipeline.radii(c.radius):
            reaches = ", or ".join(f"{each.input} by {round_down(each.radius)}" for each in radii)
            yield f"It also holds if just one of the named inputs moves: {reaches}."
    if c.requested_radius is not None and not c.certified:
        yield f"The requested radius of {exact(c.requested_radius)} is not proved."
    for level in c.levels:
        reach = "" if level.label is None else f" holds within an L2 distance of {round_down(level.radius)}"
        yield f"{_subject(c, level)}{reach or ' is proved'}."
    if c.label is not None or any(level.label is not None for level in c.levels):
        yield from _attacker(c.threat, pipeline)


def _of_pixels(c: Certificate, mask: PixelMask, classes: int) -> Iterator[str]:
    values = mask.array()
    fine, none = int((values < classes).sum()), int((values == NO_LABEL).sum())
    if none == values.size:
        yield "No pixel's label is proved, so the pipeline abstains."
        return
    groups = f", {values.size - fine - none:,} have a group of classes" * (len(mask.names) > classes)
    yield (
        f"Of the decoded image's {mask.height} x {mask.width} pixels, {fine:,} have a class{groups} and "
        f"{none:,} abstain. For every input within an L2 distance of {round_down(c.radius)} of this one, "
        "each of those labels has over half of the votes at its pixel. One wrong pixel makes this false."
    )


def _attacker(threat: Threat, pipeline: Pipeline) -> Iterator[str]:
    rest = "and the others see the input as it is"
    if threat.attacked:
        yield f"This holds only if no sensor but those of {', '.join(threat.attacked)} is attacked, {rest}."
    if threat.worst and pipeline.decides_by_world:
        replaced = f"any {threat.worst} of the input's parts {_is(threat.worst)} wholly replaced"
        yield f"This holds even if {replaced}, while the rest moves within that distance."
    elif threat.worst is not None and not pipeline.decides_by_world:
        attacked = f"{_counted(threat.worst, 'sensor')} {_is(threat.worst)} attacked"
        yield f"This holds only if at most {attacked}, {rest}."
    if threat.shift:
        yield f"Each attacked sensor's probabilities may also be shifted by up to {exact(threat.shift)}."


def _under_an_edit(c: Certificate, spec: InputSpec) -> Iterator[str]:
    edits = edit_in_words(c.threat)
    if c.requested_radius:
        edits += f", followed by any change within an L2 distance of {exact(c.requested_radius)}"
    choices: list[Certificate | Level] = [c, *c.levels]
    for each in choices:
        if each.label is None:
            yield f"{_subject(c, each)} is proved under {edits}."
        elif each.certified:
            yield f"{_subject(c, each)} holds under {edits}."
        else:
            yield f"{_subject(c, each)} is given to this input, but is not proved to hold under {edits}."
        edits = "the same changes"
    if spec.is_image:
        size = " x ".join(str(spec.shape[axis]) for axis in spec.image_axes("an edit"))
        yield f"These changes are made to the decoded image of {size} pixels, after any resizing."
        if c.threat.gain and spec.range and spec.range[0]:
            yield f"Black is {exact(spec.range[0])} there and not 0, so a gain is not a change of brightness."


def _subject(c: Certificate, of: Certificate | Level) -> str:
    if isinstance(of, Level):
        return f"At the level {of.name}, " + ("no label" if of.label is None else f'the label "{of.label}"')
    if of.label is None:
        return "No label"
    return f'The verdict that "{c.query}" is {of.label}' if c.query else f'The label "{of.label}"'


def _predictor(c: Certificate, pipeline: Pipeline) -> str:
    if c.threat.sticker is not None:
        return (
            f"This is about double masking with {c.pipeline} for squares of that size, which decides from "
            "copies of the image with parts masked out, and not about the smoothed pipeline or one clean "
            "pass. It rests on no samples."
        )
    decides = "reads the most probable world" if pipeline.decides_by_world else "decides"
    return (
        f"This is about the smoothed pipeline {c.pipeline}, which {decides} from noisy copies of the input, "
        f"and not about one clean pass. Sampling gives a false certificate with probability at most "
        f"{exact(c.alpha)}."
    )


def _counted(number: float, noun: str) -> str:
    return f"{exact(number)} {noun}{'s' * (number != 1)}"


def _is(count: int) -> str:
    return "is" if count == 1 else "are"
