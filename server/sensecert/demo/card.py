"""A card number drawn from pen strokes, so that the demo needs no one's handwriting."""

import io

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import make_interp_spline

NUMBER = "1234567890123452"  # made up, but it passes Luhn's check
SMUDGED = 2  # the place of a 3, whose open side a smudge closes
SIDE, ZOOM = 28, 8  # a digit's size in pixels, and how much larger it is drawn
PEN = 3

# Each stroke is a smooth curve through its points, which are given as x, y, x, y and so on.
Strokes = list[tuple[int, ...]]

STROKES: dict[str, Strokes] = {
    "0": [(15, 5, 9, 9, 7, 17, 12, 23, 19, 18, 21, 10, 15, 5)],
    "1": [(15, 5, 13, 23)],
    "2": [(8, 8, 14, 5, 18, 10, 13, 18, 7, 22), (7, 22, 14, 21, 22, 22)],
    "3": [(9, 7, 14, 5, 18, 8, 13, 13), (13, 13, 19, 17, 15, 22, 8, 21)],
    "4": [(10, 6, 7, 15), (7, 15, 20, 14), (19, 5, 17, 24)],
    "5": [(22, 6, 12, 7), (12, 7, 10, 13), (10, 13, 16, 14, 18, 19, 13, 23, 7, 21)],
    "6": [(18, 3, 11, 9, 9, 18, 14, 21, 20, 16, 17, 12, 10, 17)],
    "7": [(6, 9, 20, 8), (20, 8, 16, 16, 12, 25)],
    "8": [(15, 5, 10, 8, 14, 14, 17, 19, 12, 23, 9, 19, 14, 14, 19, 8, 15, 5)],
    "9": [(19, 9, 14, 7, 8, 12, 11, 16, 18, 11), (19, 9, 17, 17, 15, 25)],
}
SMUDGE: Strokes = [(9, 7, 10, 10, 14, 14), (14, 14, 9, 17, 8, 21)]
SMUDGE_INK = 170  # of 255


def _draw(pen: ImageDraw.ImageDraw, place: int, strokes: Strokes, ink: int) -> None:
    for stroke in strokes:
        points = ZOOM * np.add(np.reshape(stroke, (-1, 2)), (place * SIDE, 0))
        curve = make_interp_spline(np.linspace(0, 1, len(points)), points, min(3, len(points) - 1))
        for dot in curve(np.linspace(0, 1, 200)):
            pen.circle(dot.tolist(), ZOOM * PEN / 2, ink)


def draw_card(smudged: bool = False) -> bytes:
    """A PNG file of `NUMBER`, in white on black as MNIST's digits are."""
    image = Image.new("L", (len(NUMBER) * SIDE * ZOOM, SIDE * ZOOM))
    pen = ImageDraw.Draw(image)
    if smudged:
        _draw(pen, SMUDGED, SMUDGE, SMUDGE_INK)
    for place, digit in enumerate(NUMBER):
        _draw(pen, place, STROKES[digit], 255)
    file = io.BytesIO()
    image.reduce(ZOOM).save(file, "PNG")
    return file.getvalue()
