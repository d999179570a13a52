from dataclasses import replace
from importlib import import_module

import numpy as np
import onnx
import pytest
import torch
from click.testing import CliRunner
from PIL import Image
from safetensors.torch import save_file

from sensecert import Certifier, Threat
from sensecert.cli import main
from sensecert.datasets import DatasetError
from sensecert.demo.signs import PAINTERS, draw_sign
from sensecert.evaluation import Settings
from sensecert.pipeline.load import BUNDLED, load_pipeline
from sensecert_export.finishing.onnx_export import INPUT, IR_VERSION, OPSET, ServedNetwork
from sensecert_export.recipes import card, cifar10, mnist, primatenet, roadsign, signs, words
from sensecert_export.trainer import Finishing
from sensecert_export.trunks import ResNet18

SIGMAS = {"roadsign": 0.25, "roadsign-sigma0.12": 0.12, "roadsign-sigma0.5": 0.5}


@pytest.fixture
def digits(tmp_path):
    """Each image is all one grey, which tells its label."""
    labels = np.arange(30) % 10
    images = np.tile(20 * labels[:, None, None], (1, 28, 28)).astype(np.uint8)
    np.savez(tmp_path / "digits.npz", images=images, labels=labels)
    return tmp_path / "digits.npz"


@pytest.mark.parametrize("name", ["roadsign", "mnist", "cifar10", "primatenet"])
def test_each_class_of_a_recipe_settles_every_attribute(name):
    knowledge = import_module(f"sensecert_export.recipes.{name}").RECIPE.knowledge
    assert knowledge.attributes
    assert not knowledge.interior
    assert not np.isnan(knowledge.truth).any()


def test_constructed_attributes_are_as_the_paper_describes():
    of_digits, of_objects = (each.RECIPE.knowledge.truth[:, 10:] for each in (mnist, cifar10))
    assert (of_digits.sum(0).tolist(), of_digits.sum(1).tolist()) == ([4] * 5, [2] * 10)
    assert of_objects.shape == (10, 10)
    assert set(of_objects.sum(0)) <= {3, 4, 5, 6, 7}


def test_the_road_sign_worlds_are_the_papers(shared_data):
    with np.load(shared_data / "roadsign_votes.npz") as file:
        columns = [file["atoms"].tolist().index(atom) for atom in roadsign.KNOWLEDGE.atoms]
        np.testing.assert_array_equal(roadsign.KNOWLEDGE.truth, file["worlds"][:, columns])


def test_a_recipe_trains_evaluates_and_resumes(digits, tmp_path):
    def run(*options):
        usual = [digits, digits, "--out", tmp_path / "out", "--steps", 1, "--samples", 20, "--limit", 3]
        return CliRunner().invoke(main, ["recipe", "mnist", *map(str, usual), "--no-rules", *options])

    first, again = run(), run()
    assert "3 examples, 20 draws" in first.stdout
    assert again.stdout == first.stdout
    assert ("training" in first.stderr, "training" in again.stderr) == (True, False)
    assert load_pipeline(tmp_path / "out/mnist").atoms == mnist.CLASSES
    assert "with sigma 0.7, not 1.0" in run("--sigma", "1").stderr
    with np.load(digits) as file:
        np.savez(digits, images=file["images"][::-1], labels=file["labels"])
    assert "holds a run with data #" in run().stderr


def spelt(strips):
    """The digits in strips that are made of the `digits` fixture's images."""
    return ["".join(f"{grey * 255 / 20:.0f}" for grey in row) for row in strips[:, 0, 14, 14::28]]


def test_cards_show_their_numbers_and_the_rule_is_luhns(digits, monkeypatch):
    monkeypatch.setattr(card, "TEST_CARDS", 50)
    cards, reading = card.write_cards(digits, test=True), card.RECIPE.knowledge
    assert spelt(cards.inputs) == [cards.label(row) for row in range(50)]
    assert reading.answers_in(cards).sum() == 50 * 16

    def including(number):
        return replace(cards, classes=(number, *cards.classes[1:]))

    assert reading.answers_in(including("4111111111111111")).any()  # the usual number for testing payments
    for wrong in ("4111111111111112", "1411111111111111"):
        with pytest.raises(DatasetError, match="allow no world"):
            reading.answers_in(including(wrong))


def test_words_are_typed_on_a_keypad_and_need_every_digit(digits, monkeypatch):
    monkeypatch.setattr(words, "TEST_WORDS", 2)
    monkeypatch.setattr(words, "CLUTTER_BRIGHTNESS", 0)
    assert spelt(words.write_words(digits, True, ("snack", "zebra")).inputs) == ["76225", "93272"]
    np.savez(digits, images=np.zeros((3, 28, 28), np.uint8), labels=[0, 1, 2])
    with pytest.raises(DatasetError, match="no image of the digit 3"):
        words.write_words(digits, test=True)


def test_new_words_need_only_the_lexicon(digits, tmp_path, monkeypatch):
    monkeypatch.setattr(words, "TRAINING_WORDS", 10)
    training = replace(words.RECIPE.training, steps=1, batch=2)
    replace(words.RECIPE, training=training, evaluation=Settings(20, limit=2)).run(
        digits, digits, tmp_path / "o"
    )
    before, after = (tmp_path / "o" / name for name in ("words", "more-words"))
    differ = [file.name for file in after.iterdir() if file.read_bytes() != (before / file.name).read_bytes()]
    assert differ == ["rules.mln"]

    pipeline = load_pipeline(after)
    for word in words.WORDS + words.NEW_WORDS:
        typed = [f"Digit({place},{digit})" for place, digit in enumerate(word.translate(words.KEYPAD))]
        assert pipeline.deciding.label(np.where(np.isin(pipeline.atoms, typed), 1.0, -1.0)) == word


def test_the_baseline_for_words_varies_and_reads_each_place_on_its_own():
    baseline = words.RECIPE.without_rules()
    strips = torch.zeros(4, *words.SHAPE) + (torch.arange(140) // 28 == 2)
    varied = baseline.training.augmentation(strips, torch.zeros(4, dtype=torch.bool))
    torch.testing.assert_close(varied, strips, atol=1e-3, rtol=0)
    assert baseline.network(baseline.knowledge)(strips).shape == (4, len(words.WORDS))


def test_primatenet_starts_from_published_weights_and_reads_imagenets_folders(tmp_path, monkeypatch):
    weights = ResNet18().state_dict() | {"fc.bias": torch.zeros(1000)}
    save_file(weights, tmp_path / "weights")
    monkeypatch.setattr("huggingface_hub.hf_hub_download", lambda *_: tmp_path / "weights")
    monkeypatch.setattr(primatenet, "SHAPE", (3, 32, 32))
    for shade, folder in enumerate([*primatenet.SPECIES, "n01440764"]):  # the last is a fish
        (tmp_path / "imagenet" / folder).mkdir(parents=True)
        Image.new("RGB", (40, 30), (shade, 0, 0)).save(tmp_path / "imagenet" / folder / "1.JPEG")
    recipe = replace(
        primatenet.RECIPE,
        training=replace(primatenet.RECIPE.training, steps=1, batch=2),
        finishing=Finishing(fit=False),
        evaluation=Settings(samples=2),
    )
    assert torch.equal(primatenet.pretrained((3, 32, 32))[1].conv1.weight, weights["conv1.weight"])
    assert recipe.run(tmp_path / "imagenet", tmp_path / "imagenet", tmp_path / "out").examples == 18
    assert len(load_pipeline(tmp_path / "out/primatenet").atoms) == 25


@pytest.mark.parametrize("name", SIGMAS)
def test_a_bundled_pipeline_matches_the_recipe(name):
    pipeline = load_pipeline(name)
    assert (pipeline.name, pipeline.sigma, pipeline.classes) == (name, SIGMAS[name], roadsign.CLASSES)
    assert (BUNDLED / name / "rules.mln").read_text() == roadsign.KNOWLEDGE.rules

    content = (BUNDLED / name / "sensors.onnx").read_bytes()
    assert len(content) < 2_000_000
    assert b".py" not in content
    model = onnx.load_model_from_string(content)
    assert (model.ir_version, [opset.version for opset in model.opset_import]) == (IR_VERSION, [OPSET])
    assert [node.op_type for node in model.graph.node if INPUT in node.input] == ["Conv"]
    weights = [tensor for tensor in model.graph.initializer if tensor.data_type == onnx.TensorProto.FLOAT]
    network = ServedNetwork(roadsign.RECIPE.network(roadsign.KNOWLEDGE), 12)
    assert sum(np.prod(tensor.dims) for tensor in weights) == sum(p.numel() for p in network.parameters())


@pytest.mark.parametrize("name", SIGMAS)
def test_a_bundled_pipeline_certifies_a_clear_sign_of_each_class(shared_data, name):
    data = roadsign.RECIPE.load(shared_data / "gtsrb12" / "train.npz", False)
    with Certifier(name) as certifier:
        for label, sign in enumerate(data.classes):
            images = map(data.input, np.flatnonzero(data.labels == label)[::10])
            certificate = certifier.certify(max(images, key=lambda x: x[:, 8:24, 8:24].std()), samples=500)
            assert certificate.label == sign
            assert certificate.radius > SIGMAS[name] / 2


def test_the_sums_recipe_writes_and_evaluates_a_reader_of_as_many_digits_as_asked(digits, tmp_path):
    usual = [digits, digits, "--out", tmp_path / "out", "--steps", 1, "--samples", 20, "--digits", 2]
    for option, message in [
        ("--fold", "cannot be folded"),
        ("--no-rules", "nothing leads from Digit to Sum"),
    ]:
        assert message in CliRunner().invoke(main, ["recipe", "sums", *map(str, usual), option]).stderr
    result = CliRunner().invoke(main, ["recipe", "sums", *map(str, usual)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    pipeline = load_pipeline(tmp_path / "out/sums")
    assert (pipeline.answer, len(pipeline.sensors), pipeline.input.shape) == ("Sum", 4, (1, 56, 56))


def test_the_bundled_card_matches_its_recipe_and_reads_mnist(shared_data):
    assert (BUNDLED / "card/rules.mln").read_text() == card.RECIPE.knowledge.rules
    cards = card.write_cards(shared_data / "mnist/test.npz", test=True)
    with Certifier("card") as certifier:
        assert certifier.pipeline.sigma == card.RECIPE.training.sigma
        right = [
            certifier.certify(cards.input(row), samples=200).label == cards.label(row) for row in range(10)
        ]
    assert sum(right) >= 9


def test_the_signs_recipe_writes_the_bundled_pipeline_but_for_its_weights(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(43, 32, 32, 3), dtype=np.uint8)
    np.savez(data := tmp_path / "signs.npz", images=images, labels=np.arange(43), classes=signs.SIGNS)
    usual = [data, data, "--out", tmp_path / "out", "--steps", 1, "--samples", 20, "--limit", 2]
    result = CliRunner().invoke(main, ["recipe", "signs", *map(str, usual)], catch_exceptions=False)
    assert result.exit_code == 0, result.stderr
    made, bundled = tmp_path / "out/signs", BUNDLED / "signs"
    for name in ("pipeline.toml", "rules.mln"):
        assert (made / name).read_text() == (bundled / name).read_text()
    for name in ("sensors.onnx", "sticker.onnx"):
        assert b".py" not in (bundled / name).read_bytes()
        ours, theirs = (onnx.load(folder / name).graph.initializer for folder in (made, bundled))
        assert sorted(list(w.dims) for w in ours if w.dims[1:]) == sorted(
            list(w.dims) for w in theirs if w.dims[1:]
        )
    assert sum(path.stat().st_size for path in bundled.iterdir()) < 5_000_000


def test_the_bundled_signs_tells_drawn_signs_and_their_groups_from_other_pictures():
    with Certifier("signs") as certifier:
        assert {certifier.certify(draw_sign(name), samples=200).label for name in PAINTERS} == set(PAINTERS)
        stripes = np.broadcast_to(np.arange(32, dtype=np.float32) // 4 % 2, (3, 32, 32))
        assert certifier.certify(stripes, samples=200).label == "none"
        assert certifier.pipeline.sensors[0].model.low_precision
        assert certifier.sampler.networks[0].narrowed
        masked = certifier.certify(draw_sign("keep_right"), threat=Threat(sticker=5))
    assert [(each.label, each.certified) for each in masked.levels] == [("mandatory", True)]
