import shutil
import tomllib

import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from scipy.special import ndtr

from sensecert import Certifier
from sensecert.deadline import Stop
from sensecert.errors import PipelineError
from sensecert.falsifying.gradient import survey
from sensecert.inputs import InputSpec
from sensecert.pipeline.load import find_manifest, load_pipeline
from sensecert.pipeline.templates import expand
from sensecert.pipeline.windows import Window, overlapping, parse_slices
from sensecert.sampling.devices.cpu import Device
from sensecert.writing import write_pipeline
from sensecert_export.folding import fold_pipeline
from sensecert_reasoning import Trust
from tests.pipelines import SIGMA, replace_in, save_linear, save_manifest, save_model, signs

DRAWS = 20_000
TILED = {"model": "m.onnx", "kind": "categorical", "atoms": "Side({tile}, {value})", "values": [0, 1]}


def row(folder, tiles=3, batch="N", input_range=None, **keys):
    """Each tile has four values, and votes for side 1 where its first is positive."""
    save_linear(folder / "m.onnx", np.outer([1, 0, 0, 0], [-1, 1]), batch=batch)
    sensor = TILED | {"tiles": tiles} | keys
    classes = ["Side(0, 0)", "Side(0, 1)"]
    return save_manifest(folder, [sensor], classes, [4 * tiles], None, input_range, format=2)


def shares(folder, x):
    with Certifier(folder, workers=2) as certifier:
        return certifier.sampler.count_votes(np.float32(x), DRAWS, Stop()).counts / DRAWS, certifier.sampler


@pytest.mark.parametrize("seed", range(40))
def test_parts_are_the_connected_sets_of_masks_that_meet(seed):
    rng, shape, texts = np.random.default_rng(seed), (3, 7, 12), []
    for _ in range(rng.integers(2, 9)):
        starts = rng.integers(shape)
        axes = zip(starts, rng.integers(starts, shape) + 1, rng.integers(1, 4, 3), strict=True)
        texts.append(", ".join(f"{start}:{stop}:{step}" for start, stop, step in axes))
    masks = np.zeros((len(texts), *shape), bool)
    for mask, text in zip(masks, texts, strict=True):
        mask[tuple(slice(*map(int, axis.split(":"))) for axis in text.split(","))] = True
    count, labels = connected_components(np.einsum("aijk,bijk->ab", masks, masks))
    whole = Window.whole(InputSpec(shape, None))
    found = overlapping([whole.cut(parse_slices(text)) for text in texts], shape)
    assert found == sorted(np.flatnonzero(labels == each).tolist() for each in range(count))


def test_sensors_of_one_file_share_a_batch_and_those_that_overlap_share_a_part(tmp_path):
    save_linear(tmp_path / "m.onnx", [[1], [0]])
    reads = {"even": "0:4:2", "odd": "1:4:2", "last": "-2:", "across": "3:5"}
    sensors = [{"model": "m.onnx", "kind": "binary", "atoms": [a], "reads": r} for a, r in reads.items()]
    folder = save_manifest(tmp_path, sensors, ["even", "odd"], [6], format=2)
    assert load_pipeline(folder).parts == [[0], [1, 2, 3]]
    x = np.linspace(-0.5, 0.5, 6)
    found, sampler = shares(folder, x)
    assert found == pytest.approx(ndtr(x[[0, 1, 4, 3]] / SIGMA), abs=0.02)
    assert [len(network.tiling) for network in sampler.networks] == [4]


@pytest.mark.parametrize(
    "details",
    [{}, {"batch": 1}, {"batch": 5}, {"input_range": [-1, 1]}, {"smoothing": "soft", "scores": "logits"}],
)
def test_each_tile_votes_with_the_probability_of_its_own_half_space(tmp_path, details):
    x = np.random.default_rng(0).uniform(-1, 1, (3, 4))
    found, sampler = shares(row(tmp_path, **details), x.ravel())
    expected = ndtr(x[:, 0] / SIGMA)
    if "smoothing" in details:
        noisy = x[:, 0] + SIGMA * np.random.default_rng(1).normal(size=(DRAWS, 1))
        expected = (1 / (1 + np.exp(-2 * noisy))).mean(axis=0)
    assert found.reshape(3, 2) == pytest.approx(np.stack([1 - expected, expected], axis=1), abs=0.02)
    assert bool(sampler.networks[0].narrowed) == ("input_range" in details)
    assert list(sampler.clean_votes(np.float32(x.ravel())).counts[1::2] > 0.5) == list(x[:, 0] > 0)


def test_more_tiles_than_suit_a_step_take_several_steps_of_one_session(tmp_path, monkeypatch):
    monkeypatch.setattr(Device, "max_batch_values", 4 * 16)
    x = np.random.default_rng(0).choice([-9.0, 9.0], (41, 4))
    with Certifier(row(tmp_path, 41), workers=1) as certifier:
        networks = certifier.sampler.networks
        assert max(len(each.tiling) for each in networks) * certifier.sampler.batch <= 16
        assert len({id(each.session) for each in networks}) == 1
        counts = certifier.sampler.count_votes(np.float32(x.ravel()), 7, Stop()).counts
    assert list(counts[1::2]) == list(7 * (x[:, 0] > 0))


@pytest.mark.parametrize("channels_last", [False, True])
def test_a_grid_is_read_row_by_row_with_the_mean_of_the_channels_read(tmp_path, channels_last):
    save_model(tmp_path / "m.onnx", [("ReduceMean", "x axes", "y")], ["y"], (2, 5, 4), axes=[2, 3])
    sensor = {"model": "m.onnx", "kind": "binary", "scores": "logits", "tiles": [2, 3]}
    sensor |= {"atoms": ["Green({row}, {column})", "Blue({row}, {column})"]}
    lit = np.random.default_rng(0).choice([-1, 1], (3, 2, 3))
    x = np.kron(lit, np.ones((5, 4))) * 5 + np.array([100, 200, 300])[:, None, None]
    x, sensor["reads"] = (x.transpose(1, 2, 0), ":, :, 1:") if channels_last else (x, "1:")
    save_manifest(tmp_path, [sensor], ["Green(0, 0)", "Blue(0, 0)"], x.shape, format=2)
    replace_in(tmp_path / "pipeline.toml", "[input]", "[input]\nmean = [100, 200, 300]")
    with Certifier(tmp_path, workers=1) as certifier:
        votes = {each.atom: each.votes > 0 for each in certifier.certify(x, samples=100).readings}
    colours = {1: "Green", 2: "Blue"}
    assert votes == {f"{colours[c]}({r},{k})": lit[c, r, k] > 0 for c in colours for r, k in np.ndindex(2, 3)}


def test_the_gradient_of_one_tile_stays_on_that_tile(tmp_path):
    with Certifier(row(tmp_path), workers=1) as certifier:
        found = survey(certifier, np.zeros(12, np.float32), np.eye(6)[3], np.zeros(12), DRAWS)
    assert found.gradient == pytest.approx(2 * np.eye(12)[4], abs=0.15)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"reads": "4:4"}, r"sensors\[0\].reads: the range on axis 0 is empty"),
        ({"reads": "0:13"}, r"reads: .* outside the shape \[12\]"),
        ({"reads": ":, :"}, "reads: has 2 ranges"),
        ({"reads": "::-1"}, "reads: .* step must be 1 or more"),
        ({"reads": "3"}, "reads: .* expected a range for each axis"),
        ({"reads": "a:b"}, "reads: .* expected a range for each axis"),
        ({"reads": "1:"}, r"tiles: 3 tiles do not divide axis 0 of the shape \[11\]"),
        ({"reads": "6:"}, r"takes \[N, 4\], which is no batch of what it reads, \[2\]"),
        ({"tiles": 0}, "tiles.* greater than 0"),
        ({"tiles": [2, 3]}, "tiles: has 2 numbers"),
        ({"tiles": 10**9}, "the limit is 4,096 tiles"),
        ({"tiles": 4096, "values": list(range(30))}, "more than the limit of 100,000"),
        ({"atoms": "Side(0, {value})"}, "tiles 0 and 1 both get"),
        ({"atoms": "Side({tiel}, {value})"}, "unknown field {tiel}; did you mean 'tile'"),
        ({"atoms": ["a{tile}", "b{tile}"]}, "values: atoms has no {value}"),
        ({"values": None}, "{value} needs the key values"),
        ({"tiles": None}, "{tile} needs the key tiles"),
        ({"tiles": None, "values": None, "kind": "binary"}, "{tile} needs the key tiles"),
        ({"values": [0, 1, 1]}, "is already in"),
        ({"values": [0, 1, 2]}, "2 columns for 3 atoms"),
        ({"scale": [1, 2, 3]}, "scale has 3 numbers for 6 atoms"),
        ({"input": "left"}, "input: this key goes with named inputs"),
    ],
)
def test_a_mistake_is_named(tmp_path, keys, message):
    save_linear(tmp_path / "m.onnx", np.ones((4, 2)))
    save_manifest(tmp_path, [TILED | {"tiles": 3} | keys], ["Side(0, 0)", "Side(0, 1)"], [12], format=2)
    with pytest.raises(PipelineError, match=message):
        Certifier(tmp_path, workers=1)


@pytest.mark.parametrize("template", ["Seen({tile}, {value})", 'Seen({tile}, "{value}")'])
def test_any_value_becomes_one_constant(template):
    (atoms,) = expand([template], [1], ["Stop", "no entry", "a, b", 'say "hi"', "yield", 50])
    constants = ["Stop", '"no entry"', '"a, b"', r'"say \"hi\""', '"yield"', "50"]
    assert atoms == [f"Seen(0, {constant})" for constant in constants]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("rules.mln", "{0, ..., 15}", "{1, ..., 16}", r"mln:4:1: no sensor reports 'Digit\(16,0\)'.* from 0"),
        ("pipeline.toml", 'rules = "rules.mln"', "", "answer: this key needs rules"),
    ],
)
def test_rules_that_do_not_fit_the_tiles_are_refused(tmp_path, file, old, new, message):
    replace_in(shutil.copytree(find_manifest("card").parent, tmp_path / "card") / file, old, new)
    with pytest.raises(PipelineError, match=message):
        load_pipeline(tmp_path / "card")


def test_parts_need_format_2(tmp_path):
    replace_in(row(tmp_path) / "pipeline.toml", "format = 2", "format = 1")
    with pytest.raises(PipelineError, match="tiles: this key needs format = 2"):
        load_pipeline(tmp_path)


@pytest.mark.parametrize(
    ("scales", "written"), [([2, 3] * 3, [2, 3]), ([1, 2, 3, 4, 5, 6], [1, 2, 3, 4, 5, 6])]
)
def test_a_copy_keeps_the_short_form_with_a_trust_for_each_column_or_atom(tmp_path, scales, written):
    write_pipeline(
        row(tmp_path / "old"), tmp_path / "new", Trust(np.float64(scales), np.zeros(6), np.ones(6))
    )
    (table,) = tomllib.loads((tmp_path / "new/pipeline.toml").read_text())["sensors"]
    assert table == TILED | {"tiles": 3, "scores": "logits", "scale": written}
    assert load_pipeline(tmp_path / "new").trust.scale.tolist() == scales


def test_folding_refuses_parts(tmp_path):
    with pytest.raises(PipelineError, match=r"sensors\[0\]: a sensor with reads, tiles or a named input"):
        fold_pipeline(row(tmp_path / "old"), tmp_path / "new")


def test_folding_refuses_to_drop_levels(tmp_path):
    folder = signs(tmp_path / "old", one_file=True, format=2)
    replace_in(folder / "pipeline.toml", "[input]", '[levels]\nlook = ["octagon", "yield"]\n[input]')
    with pytest.raises(PipelineError, match="levels would be lost"):
        fold_pipeline(folder, tmp_path / "new")
