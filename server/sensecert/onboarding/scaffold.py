"""A first pipeline folder, written from what can be learnt of some ONNX models."""

import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import tomlkit

from sensecert.certifier import Certifier
from sensecert.errors import PipelineError
from sensecert.files.folders import staged_folder
from sensecert.files.printing import printable
from sensecert.onboarding.choices import Choices, input_for
from sensecert.onboarding.class_names import as_atoms
from sensecert.onboarding.heads import Head, read_heads
from sensecert.onboarding.segmenters import mask_head
from sensecert.pipeline.input_table import InputTable
from sensecert.pipeline.onnx_files import Model, read_model
from sensecert.pipeline.sensors import Sensor
from sensecert.pipeline.windows import Window
from sensecert.writing import copy_model, write_manifest
from sensecert_reasoning import quote_atom

COMMENTS = {
    "sigma": "The standard deviation of the noise, in the input's units. More allows larger radii, up to\n"
    "about 3.8 sigma, if the models were trained with as much.",
    "classes": "The labels that the pipeline can give.",
    "interior": "Atoms that the rules name and no sensor reports.",
    "range": "Radii are in the units of the range, such as range = [0.0, 1.0]. Images are scaled to it,\n"
    "and tensors outside it are refused.",
    "mean": "If the models expect normalised inputs, set mean and std, such as mean = [0.485, 0.456, 0.406]\n"
    "and std = [0.229, 0.224, 0.225]. They are applied after the noise.",
    "channels": 'If the models take blue first, as OpenCV gives it, set channels = "bgr".',
    "resize": 'Pictures are stretched to the shape, unless resize is "crop" or "letterbox".',
    "kind": "A categorical sensor votes for its largest score. In a binary one, each column votes by itself.",
    "scores": "A binary column votes true when its logit is above 0, or its probability above 0.5.",
    "atoms": "One name for each column, in order.",
}


def scaffold(paths: Sequence[Path], out: Path, choices: Choices) -> list[str]:
    """Writes the folder `out`, if it loads and runs. Returns a sentence for all that the user should know."""
    models = [read_model(path, constants=choices.constants) for path in paths]
    table, notes = _shared_input(models, choices)
    spec, mean, std = table.spec, tuple(table.mean), tuple(table.std)
    window = Window.whole(spec)
    with staged_folder(out) as folder:
        heads: list[Head] = []
        for index, model in enumerate(models):
            # Exporters give every model's external weights the same few names.
            file = model.path.name if len(models) == 1 else f"{index + 1}/{model.path.name}"
            copy_model(model.path, folder / file)
            sensor = Sensor(model, "", True, False, False, mean, std, slice(0), file, window)
            taken = {atom for head in heads for atom in head.atoms}
            mask = mask_head(sensor, spec, choices.scores, choices.classes) if len(models) == 1 else None
            found, maps = ([mask], []) if mask else read_heads(sensor, spec, choices.scores, taken)
            heads += found
            notes += [f"{file}: the output {name!r} is a feature map, so it is left out." for name in maps]
        if mask:
            notes.append(f"the output {mask.output!r} is read as a mask, with a class for each pixel.")
        classes, interior = _choose_classes(heads, as_atoms(choices.classes))
        write_manifest(
            folder,
            out.resolve().name,
            choices.sigma_for(spec),
            classes,
            spec,
            _rules(heads, classes),
            COMMENTS,
            decide="pixel" if mask else None,
            interior=interior,
            input={key: getattr(table, key) or None for key in ("range", "mean", "std")},
            sensors=[_sensor_table(head, choices.constants) for head in heads],
        )
        Certifier(folder, provider="cpu", workers=1).close()
    return notes


def _shared_input(models: list[Model], choices: Choices) -> tuple[InputTable, list[str]]:
    """The first model's input. No other may come with different preprocessing."""
    table, notes = input_for(models[0], choices)
    for model in models[1:]:
        own, said = input_for(model, replace(choices, shape=tuple(table.shape)))
        if (said or notes) and own.model_dump() != table.model_dump():
            raise PipelineError(
                f"{models[0].path} and {model.path} come with different preprocessing; give --range, --mean, "
                "--std, --channels and --resize for the input, and then set each sensor's own mean and std"
            )
    return table, notes


def _choose_classes(heads: list[Head], names: list[str]) -> tuple[list[str], list[str]]:
    """The classes, and those of them that no sensor reports. Renames the heads' atoms to `names`."""
    deciding = [head for head in heads if head.categorical][:1] or heads
    classes = [atom for head in deciding for atom in head.atoms]
    if names and len(names) != max(len(classes), 2):
        raise PipelineError(
            f"{len(names)} class names were given, but the models have {max(len(classes), 2)} classes"
        )
    if len(classes) == 1:
        negative, positive = names or (deciding[0].negation or f"not_{classes[0]}", classes[0])
        deciding[0].atoms = [positive]
        return [negative, positive], [negative]
    remaining = iter(names or classes)
    for head in deciding:
        head.atoms = [next(remaining) for _ in head.atoms]
    return names or classes, []


def _sensor_table(head: Head, constants: Mapping[str, object]) -> dict[str, object]:
    inline = tomlkit.inline_table()
    inline.update(constants)
    scores = tomlkit.string("probabilities" if head.probabilities else "logits")
    return {
        "model": head.file,
        "constants": inline or None,
        "output": head.output,
        "kind": "categorical" if head.categorical else "binary",
        "scores": scores.comment(printable(head.reason)),
        "atoms": head.atoms,
    }


def _rules(heads: list[Head], classes: list[str]) -> str:
    groups = [classes, *(head.atoms for head in heads if head.categorical and head.atoms != classes)]
    lists = (
        ",\n".join(", ".join(map(quote_atom, g[i : i + 8])) for i in range(0, len(g), 8)) for g in groups
    )
    return (
        "// A hard rule ends with a period, and a soft one starts with its weight:\n"
        "//     stop => octagon.\n//     1.5 stop => red\n\n"
        + "".join(f"exactly_one(\n{textwrap.indent(names, '    ')}\n).\n" for names in lists)
    )
