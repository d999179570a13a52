"""Small real pipelines whose true answers are known."""

import json

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from sensecert.sampling.votes import Votes

SIGMA = 0.5


def save_model(path, nodes, outputs, shape=(4,), batch="N", dtype=TensorProto.FLOAT, **weights):
    """`nodes` are (operator, inputs, output[, attributes]) over the input "x"."""
    graph = helper.make_graph(
        [helper.make_node(op, ins.split(), out.split(), **dict(*rest)) for op, ins, out, *rest in nodes],
        "test",
        [helper.make_tensor_value_info("x", dtype, [batch, *shape])],
        [helper.make_tensor_value_info(name, dtype, None) for name in outputs],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in weights.items()],
    )
    path.parent.mkdir(parents=True, exist_ok=True)
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=9), path)


def save_linear(path, matrix, **details):
    dtype = helper.tensor_dtype_to_np_dtype(details.get("dtype", TensorProto.FLOAT))
    matrix = np.array(matrix, dtype)
    save_model(path, [("MatMul", "x w", "y")], ["y"], shape=matrix.shape[:1], w=matrix, **details)


def save_manifest(folder, sensors, classes, shape=(4,), rules=None, input_range=None, **top):
    def lines(table):
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in table.items() if value is not None)

    folder.mkdir(parents=True, exist_ok=True)
    if rules is not None:
        (folder / "rules.mln").write_text(rules, encoding="utf-8")
        top["rules"] = "rules.mln"
    text = lines({"format": 1, "name": folder.name, "sigma": SIGMA, "classes": classes} | top)
    text += "\n[input]\n" + lines({"shape": list(shape), "range": input_range})
    text += "".join("\n[[sensors]]\n" + lines(sensor) for sensor in sensors)
    (folder / "pipeline.toml").write_text(text, encoding="utf-8")
    return folder


def halfspace(folder, direction=(1, 0, 0, 0), **top):
    """Says "right" where direction . x > 0, so the true radius is the distance to that plane."""
    details = {key: top.pop(key) for key in ("batch", "dtype") if key in top}
    save_linear(folder / "model.onnx", np.outer(direction, [-1, 1]), **details)
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": ["left", "right"]}
    return save_manifest(folder, [sensor], ["left", "right"], shape=[len(direction)], **top)


SIGN_RULES = "exactly_one(stop, yield).\nstop => octagon.\nyield => !octagon.\n1.5 stop => red\n"


def signs(folder, *, one_file, **top):
    """x[0] says stop or yield, x[1] octagon and x[2] red: from one graph, or from a file each."""
    kinds = {"class": "categorical", "octagon": "binary", "red": "binary"}
    atoms = {"class": ["stop", "yield"], "octagon": ["octagon"], "red": ["red"]}
    eye = np.eye(4, dtype=np.float32)
    matrices = {"class": np.stack([eye[0], -eye[0]], axis=1), "octagon": eye[:, 1:2], "red": eye[:, 2]}
    if one_file:
        nodes = [("MatMul", f"x w_{name}", name) for name in kinds]
        save_model(folder / "all.onnx", nodes, kinds, **{f"w_{name}": w for name, w in matrices.items()})
        where = {name: {"model": "all.onnx", "output": name} for name in kinds}
    else:
        for name, matrix in matrices.items():
            save_linear(folder / f"{name}.onnx", matrix)
        where = {name: {"model": f"{name}.onnx"} for name in kinds}
    sensors = [where[name] | {"kind": kinds[name], "atoms": atoms[name]} for name in kinds]
    return save_manifest(folder, sensors, ["stop", "yield"], **{"rules": SIGN_RULES} | top)


def at(*values):
    return np.array([*values, 0, 0, 0][:4], np.float32)


def replace_in(path, old, new):
    text = path.read_text(encoding="utf-8")
    assert old in text
    path.write_text(text.replace(old, new), encoding="utf-8")


class SimulatedSampler:
    """Seeded votes with known probabilities, for statistics that need many thousands of certificates."""

    def __init__(self, pipeline, probabilities, seed=0):
        self.pipeline, self.probabilities = pipeline, np.asarray(probabilities)
        self.rng = np.random.default_rng(seed)

    def count_votes(self, x, draws, stop):
        counts = self.rng.binomial(draws, self.probabilities).astype(float)
        for group in self.pipeline.groups:
            counts[group] = self.rng.multinomial(draws, self.probabilities[group])
        return Votes(counts, draws)

    def count_votes_at(self, inputs, draws, stop):
        return [self.count_votes(x, count, stop) for x, count in zip(inputs, draws, strict=True)]


STREET = ["road", "car", "bus"]
STREET_RULES = "exactly_one(road, car, bus).\nvehicle <=> car v bus.\n"
# By column: road, road, car, bus, a tie of car and bus, and a tie of road and car.
SCENE = np.array([[9, 9, 0, 0, 0, 9], [0, 0, 9, 0, 9, 9], [0, 0, 0, 9, 9, 0]], np.float32)[:, None].repeat(
    4, 1
)


def street(folder, nodes=(("Identity", "x", "y"),), shape=SCENE.shape, rules=STREET_RULES, **top):
    """A segmenter whose scores for a pixel are the pixel's own three values."""
    save_model(folder / "model.onnx", nodes, ["y"], shape=shape)
    if nodes[-1][0] == "ArgMax":
        model = onnx.load(folder / "model.onnx")
        model.graph.output[0].type.tensor_type.elem_type = TensorProto.INT64
        onnx.save(onnx.shape_inference.infer_shapes(model), folder / "model.onnx")
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": STREET}
    groups = [line.split()[0] for line in rules.splitlines() if "<=>" in line]
    save_manifest(folder, [sensor], STREET, shape, rules, format=2, decide="pixel", interior=groups, **top)
    with (folder / "pipeline.toml").open("a", encoding="utf-8") as manifest:
        manifest.write('\n[levels]\nkind = ["road", "vehicle"]\n')
    return folder
