"""Twelve classes of the German Traffic Sign Recognition Benchmark, and their attributes."""

from importlib import resources

from sensecert_export.knowledge import Knowledge

SHAPES = ("octagon", "square", "triangle", "circle")
COLOURS = ("red", "blue", "black")
CONTENTS = ("blank", "left", "right", "digit_20", "digit_50", "digit_120")

KNOWLEDGE = Knowledge(
    attributes=SHAPES + COLOURS + CONTENTS,
    true_of={
        "stop": ("octagon", "red"),
        "priority_road": ("square", "black"),
        "yield": ("triangle", "red", "blank"),
        "construction": ("triangle", "red"),
        "keep_right": ("circle", "blue", "right"),
        "turn_left": ("circle", "blue", "left"),
        "no_entry": ("circle", "red"),
        "no_vehicles": ("circle", "red", "blank"),
        "speed_50": ("circle", "red", "digit_50"),
        "end_of_limits": ("circle", "black"),
        "speed_20": ("circle", "red", "digit_20"),
        "speed_120": ("circle", "red", "digit_120"),
    },
    rules=resources.files(__package__).joinpath("rules.mln").read_text(encoding="utf-8"),
    symmetric=frozenset({"priority_road", "yield", "no_entry", "no_vehicles"}),
)
