"""Road signs drawn from shapes, so that the demo needs no one's photographs."""

import io
from collections.abc import Callable

from PIL import Image, ImageDraw, ImageFont

SIZE = 256
CENTRE = (SIZE // 2, SIZE // 2)
RED, BLUE, YELLOW, WHITE, BLACK = "#c8202a", "#1e50b4", "#f0be28", "#f0f0eb", "#191919"
ROADSIDE = "#5f6e64"


def _stop(pen: ImageDraw.ImageDraw) -> None:
    pen.regular_polygon((CENTRE, 114), 8, fill=WHITE)
    pen.regular_polygon((CENTRE, 106), 8, fill=RED)
    pen.text(CENTRE, "STOP", WHITE, ImageFont.load_default(68), "mm", stroke_width=2)


def _yield(pen: ImageDraw.ImageDraw) -> None:
    pen.regular_polygon((128, 96, 130), 3, rotation=180, fill=RED)
    pen.regular_polygon((128, 96, 84), 3, rotation=180, fill=WHITE)


def _no_entry(pen: ImageDraw.ImageDraw) -> None:
    pen.circle(CENTRE, 106, RED, WHITE, 4)
    pen.rectangle((44, 108, 212, 148), WHITE)


def _priority_road(pen: ImageDraw.ImageDraw) -> None:
    pen.regular_polygon((CENTRE, 116), 4, rotation=45, fill=WHITE)
    pen.regular_polygon((CENTRE, 70), 4, rotation=45, fill=YELLOW, outline=BLACK, width=2)


def _speed_50(pen: ImageDraw.ImageDraw) -> None:
    pen.circle(CENTRE, 106, WHITE, RED, 26)
    pen.text(CENTRE, "50", BLACK, ImageFont.load_default(104), "mm", stroke_width=2)


def _keep_right(pen: ImageDraw.ImageDraw) -> None:
    pen.circle(CENTRE, 106, BLUE, WHITE, 4)
    pen.line((76, 76, 160, 160), WHITE, 28)
    pen.polygon(((186, 186), (186, 112), (112, 186)), WHITE)


PAINTERS: dict[str, Callable[[ImageDraw.ImageDraw], None]] = {
    "stop": _stop,
    "yield": _yield,
    "no_entry": _no_entry,
    "priority_road": _priority_road,
    "speed_50": _speed_50,
    "keep_right": _keep_right,
}


def draw_sign(name: str, light: float = 1.0) -> bytes:
    """A PNG file of the sign, with its brightness scaled by `light`."""
    image = Image.new("RGB", (SIZE, SIZE), ROADSIDE)
    PAINTERS[name](ImageDraw.Draw(image))
    file = io.BytesIO()
    image.point(lambda level: round(level * light)).save(file, "PNG")
    return file.getvalue()


def demo_signs() -> dict[str, bytes]:
    """A few signs by day, and one as the light fails."""
    by_day = {name.replace("_", " "): draw_sign(name) for name in ("stop", "yield", "keep_right")}
    return by_day | {"speed 50, at dusk": draw_sign("speed_50", 0.25)}
