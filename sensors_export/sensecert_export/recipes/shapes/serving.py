"""A trained module network as a pipeline: its concepts are sensors on the cells, and its relations facts."""

from pathlib import Path

from sensecert.pipeline.load import load_pipeline
from sensecert.writing import write_manifest
from sensecert_export.finishing.onnx_export import MODEL, ServedNetwork, export
from sensecert_export.recipes.shapes.examples import CELL, SIDE, SPEC
from sensecert_export.recipes.shapes.network import ModuleNetwork
from sensecert_export.recipes.shapes.parser import Parser
from sensecert_reasoning import canonical_constant


def write_modules(folder: Path, network: ModuleNetwork, parser: Parser, sigma: float) -> None:
    """Writes the new pipeline `folder`, with the parser beside its files."""
    folder.mkdir()
    export(ServedNetwork(network, len(network.concepts)), CELL, ["logits"], folder / MODEL)
    sensor = {
        "model": MODEL,
        "kind": "binary",
        "scores": "logits",
        "tiles": [SIDE, SIDE],
        "atoms": "Is({tile}, {value})",
        "values": network.concepts,
    }
    rules = _rules(network)
    write_manifest(folder, folder.name, sigma, (), SPEC, rules, decide="world", answer="Is", sensors=[sensor])
    parser.save(folder)
    load_pipeline(folder)


def _rules(network: ModuleNetwork) -> str:
    facts = [
        f"Related({cell}, {canonical_constant(network.relations[relation])}, {source})\n"
        for relation, source, cell in network.transitions(settled=True).nonzero().tolist()
    ]
    return (
        "// Cells are numbered by rows, from the top left. The relations were learned from answers.\n"
        f"cell = {{0, ..., {SIDE**2 - 1}}}\n"
        f"Is(cell, concept)\nRelated(cell, relation, cell)\n{''.join(facts)}"
    )
