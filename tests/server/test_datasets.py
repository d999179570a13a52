import gzip
import struct

import numpy as np
import pytest
from PIL import Image

from sensecert.datasets import DatasetError, load_dataset
from sensecert.datasets.class_map import parse_class_map
from sensecert.datasets.dataset import load_unlabelled
from sensecert.inputs import InputSpec
from sensecert_reasoning import Spelling

PIXELS = np.random.default_rng(0).integers(256, size=(4, 6, 5, 3), dtype=np.uint8)
SPEC = InputSpec((3, 4, 4), (-1.0, 1.0))


def save_images(folder, *names):
    for name, pixels in zip(names, PIXELS, strict=False):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(folder / name)


def test_folders_and_arrays_give_the_tensors_that_requests_would(tmp_path):
    names = ["cat/0.png", "cat/1.png", "dog/2.png", "dog/more/3.png"]
    save_images(tmp_path / "pets", *names)
    np.savez(tmp_path / "pets.npz", images=PIXELS, labels=[0, 0, 1, 1], classes=["cat", "dog"])
    expected = [SPEC.decode((tmp_path / "pets" / name).read_bytes()) for name in names]
    for path in ("pets", "pets.npz"):
        data = load_dataset(tmp_path / path, SPEC, ["dog", "cat"])
        assert data.labels.tolist() == [1, 1, 0, 0]
        np.testing.assert_array_equal(data.inputs, expected, strict=True)
        plain = load_dataset(tmp_path / path)
        assert plain.classes == ("cat", "dog")
        np.testing.assert_allclose(plain.inputs, PIXELS.transpose(0, 3, 1, 2) / 255, atol=1e-7)


@pytest.mark.parametrize(
    "text",
    [
        "a.png,cat\nsub/b.png,dog",
        "\ufefffile;label\r\n;\r\na.png;cat\r\n\r\nsub\\b.png; dog \r\n",
        'Pets, 2\nLabel\tnote\tfile\ncat\t"x, y"\ta.png\ndog\t\tsub/b.png\n',
    ],
)
def test_reads_tables_as_spreadsheets_save_them(tmp_path, text):
    save_images(tmp_path, "a.png", "sub/b.png")
    (tmp_path / "labels.csv").write_bytes(text.encode())
    data = load_dataset(tmp_path / "labels.csv", SPEC, ["dog", "cat"])
    assert data.names == (str(tmp_path / "a.png"), str(tmp_path / "sub/b.png"))
    assert data.labels.tolist() == [1, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a.png,cat,dog", "2 columns that could hold the labels"),
        ("file,group\na.png,cat", "0 columns that could hold the labels"),
        ("a.png,cat\nc.png,dog", "csv:2: found no file 'c.png'"),
        ("b.pgn,cat\na.png,cat", "csv:1: found no file 'b.pgn'"),
        ("a.png,cat\na.png,dog", "csv:2: a.png is already on line 1"),
        ("a.png,cat\nb.png,", "csv:2: b.png has no label"),
        ("a.png,cats", "a.png: the label 'cats' .* did you mean 'cat'"),
        ("a.png,1", "map the labels to classes"),
        ("", "found no row"),
    ],
)
def test_names_the_fault_in_a_table(tmp_path, text, message):
    save_images(tmp_path, "a.png", "b.png")
    (tmp_path / "labels.csv").write_text(text)
    with pytest.raises(DatasetError, match=message):
        load_dataset(tmp_path / "labels.csv", SPEC, ["cat", "dog"])


def test_gtsrb_groups_by_track_and_keeps_a_subset(tmp_path):
    heading = "Filename;Width;Height;Roi.X1;Roi.Y1;Roi.X2;Roi.Y2;ClassId\n"
    frames = ["00000_00000.ppm", "00000_00001.ppm", "00001_00000.ppm"]
    for number in (2, 13, 14):
        save_images(folder := tmp_path / "train" / f"{number:05}", *frames)
        rows = "".join(f"{frame};5;6;0;0;4;5;{number}\n" for frame in frames)
        (folder / f"GT-{number:05}.csv").write_text(heading + rows)
    data = load_dataset(tmp_path / "train", SPEC, rename={"14": "stop", "13": "yield"})
    assert (data.classes, data.labels.tolist()) == (("stop", "yield"), [1, 1, 1, 0, 0, 0])
    assert data.groups.tolist() == [0, 0, 1, 2, 2, 3]

    save_images(tmp_path / "test", "00000.ppm", "00001.ppm")
    rows = "00000.ppm;5;6;0;0;4;5;14\n00001.ppm;5;6;0;0;4;5;2\n"
    (tmp_path / "test" / "GT-final_test.csv").write_text(heading + rows)
    data = load_dataset(tmp_path / "test")
    assert (data.classes, data.labels.tolist(), data.groups) == (("2", "14"), [1, 0], None)


@pytest.mark.parametrize(("suffix", "pack"), [("", bytes), (".gz", gzip.compress)])
def test_reads_mnist_and_refuses_a_cut_file(tmp_path, suffix, pack):
    images = tmp_path / f"t10k-images-idx3-ubyte{suffix}"
    images.write_bytes(pack(struct.pack(">4I", 2051, 4, 6, 5) + PIXELS[..., 0].tobytes()))
    labels = struct.pack(">2I4B", 2049, 4, 2, 0, 1, 2)
    (tmp_path / f"t10k-labels-idx1-ubyte{suffix}").write_bytes(pack(labels))
    data = load_dataset(images, classes=["zero", "one", "two"])
    assert data.labels.tolist() == [2, 0, 1, 2]
    np.testing.assert_allclose(data.inputs, PIXELS[:, None, ..., 0] / 255, atol=1e-7)
    images.write_bytes(images.read_bytes()[:-9])
    with pytest.raises(DatasetError, match="t10k-images"):
        load_dataset(images)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"images": PIXELS}, "expected labels"),
        ({"images": PIXELS / 255, "labels": [0] * 4}, "expected uint8"),
        ({"images": PIXELS, "labels": [0]}, r"expected \[4\]"),
        ({"images": PIXELS, "labels": [0, -1, 0, 0], "classes": ["a"]}, r"labels\[1\] is -1"),
        ({"inputs": np.full((1, 3, 4, 4), 2.0), "labels": [0]}, r"npz\[0\]: .* outside the pipeline's range"),
    ],
)
def test_names_the_fault_in_an_npz_file(tmp_path, arrays, message):
    np.savez(tmp_path / "data.npz", **arrays)
    with pytest.raises(DatasetError, match=message):
        load_dataset(tmp_path / "data.npz", SPEC).input(0)


def test_names_a_broken_image(tmp_path):
    save_images(tmp_path, "cat/a.png")
    (tmp_path / "cat/b.png").write_text("no picture")
    with pytest.raises(DatasetError, match=r"b\.png: cannot decode"):
        load_dataset(tmp_path, SPEC).input(1)


def numbers(places, values=10):
    atoms = [f"Digit({place},{value})" for place in range(places) for value in range(values)]
    return Spelling("Digit", atoms, by_place=True)


def test_answers_stay_text_in_every_layout(tmp_path):
    save_images(tmp_path / "codes", "007/a.png", "120/b.png")
    (tmp_path / "codes.csv").write_text("codes/007/a.png,007\ncodes/120/b.png,1 20\n")
    np.savez(tmp_path / "text.npz", images=PIXELS[:2], labels=["007", "120"])
    np.savez(tmp_path / "rows.npz", images=PIXELS[:2], labels=[[0, 0, 7], [1, 2, 0]])
    for name in ("codes", "codes.csv", "text.npz", "rows.npz"):
        data = load_dataset(tmp_path / name, SPEC, (), answers=numbers(3))
        assert [data.label(0), data.label(1)] == ["007", "120"]
    assert load_dataset(tmp_path / "rows.npz").classes == ("007", "120")
    wider = load_dataset(tmp_path / "rows.npz", answers=numbers(3, 11))
    assert wider.classes == ("0 0 7", "1 2 0")


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["4.53915E+15"], "rounded, as spreadsheets do"),
        (["539148803436467"], "expected 16 characters, with any leading zeros"),
        (["45391488O3436467"], "where 'O' is none of 0, 1"),
        ([f"{digit}539148803436460" for digit in range(6)], "only zeros after 15 digits"),
    ],
)
def test_refuses_an_answer_that_the_pipeline_could_never_give(tmp_path, labels, message):
    np.savez(tmp_path / "cards.npz", inputs=np.zeros((len(labels), 1)), labels=labels)
    with pytest.raises(DatasetError, match=rf"npz\[0\]: .*{message}"):
        load_dataset(tmp_path / "cards.npz", answers=numbers(16))


@pytest.fixture
def kaggle(tmp_path):
    frames = [f"Train/14/00014_{track:05}_{frame:05}.png" for track, frame in [(0, 0), (0, 1), (3, 21)]]
    tables = {
        "Train": [*frames, "Train/2/00002_00000_00000.png"],
        "Test": ["Test/00000.png", "Test/00001.png"],
        "Meta": ["Meta/14.png"],
    }
    for name, files in tables.items():
        save_images(tmp_path, *files)
        rows = "".join(f"5,6,0,0,4,5,{2 if '/2/' in file else 14},{file}\n" for file in files)
        (tmp_path / f"{name}.csv").write_text(
            f"Width,Height,Roi.X1,Roi.Y1,Roi.X2,Roi.Y2,ClassId,Path\n{rows}"
        )
    (tmp_path / "Test/GT-final_test.csv").write_text("Filename;ClassId\n00000.ppm;14\n")
    return tmp_path


def test_kaggles_gtsrb_is_grouped_by_track(kaggle):
    for data in (
        load_dataset(kaggle / "Train.csv"),
        load_dataset(kaggle / "Train"),
        load_unlabelled(kaggle / "Train", SPEC),
    ):
        assert data.groups.tolist() == [1, 1, 2, 0]
    test = load_dataset(kaggle / "Test.csv")
    assert (test.classes, len(test), test.groups) == (("14",), 2, None)
    with pytest.raises(DatasetError, match=r"name their labels, \S+Test.csv"):
        load_dataset(kaggle / "Test")


def test_a_class_map_may_know_more_labels_unless_examples_are_dropped(kaggle):
    rename = {"14": "stop", "13": "yield"}
    assert load_dataset(kaggle / "Test.csv", rename=rename).classes == ("stop",)
    with pytest.raises(DatasetError, match="no example has the label '13'"):
        load_dataset(kaggle / "Train.csv", rename=rename)


def test_a_folder_of_splits_says_which_is_for_what(kaggle):
    save_images(kaggle / "pets", "train/cat/a.png", "val/cat/b.png")
    for table in ("Final_Training/Images/00000/GT-00000.csv", "Final_Test/Images/GT-final_test.csv"):
        (kaggle / "official" / table).parent.mkdir(parents=True)
        (kaggle / "official" / table).touch()
    for folder, train, test in [
        (".", "Train.csv", "Test.csv"),
        ("pets", "train", "val"),
        ("official", "Training.Images", "Test.Images"),
    ]:
        with pytest.raises(DatasetError, match=rf"name \S+{train} to train or fit, and \S+{test} only to"):
            load_dataset(kaggle / folder)


@pytest.mark.parametrize(
    "text",
    [
        "14=stop\r\n\r\n# and\r\n13 = give way,\r\n",
        "14=stop,13=give way",
        '\ufeffClassId;SignName\n14;stop\n13;"give way"\n',
        "14\tstop\n13\tgive way",
        "Signs\nSign name,ClassId,note\nstop,14,\ngive way,13,x",
    ],
)
def test_a_class_map_may_be_a_file(tmp_path, text):
    (tmp_path / "map").write_bytes(text.encode())
    assert parse_class_map(f"@{tmp_path}/map") == {"14": "stop", "13": "give way"}
    with pytest.raises(DatasetError, match=r"write @map\.csv"):
        parse_class_map("map.csv")
    (tmp_path / "map").write_bytes(text.replace("13", "14").encode())
    with pytest.raises(DatasetError, match=r"map:\d: found '14=give way'; expected each label once"):
        parse_class_map(f"@{tmp_path}/map")


def test_named_inputs_come_from_arrays_columns_or_a_file_for_each_example(tmp_path):
    spec = InputSpec.joining({"front": SPEC, "speed": InputSpec((1,), None)})
    save_images(tmp_path, "a.png", "b.png")
    expected = []
    for name, label, speed in (("a", "cat", 30), ("b", "dog", 50)):
        np.save(tmp_path / f"{name}.npy", [speed])
        front = SPEC.decode((tmp_path / f"{name}.png").read_bytes())
        (tmp_path / "each" / label).mkdir(parents=True)
        np.savez(tmp_path / "each" / label / name, front=front, speed=[speed])
        expected.append([*front.ravel(), speed])
    np.savez(tmp_path / "all.npz", front=PIXELS[:2], speed=[30, 50], labels=["cat", "dog"])
    (tmp_path / "all.csv").write_text("Speed,front,kind\na.npy,a.png,cat\nb.npy,b.png,dog\n")
    for name in ("all.npz", "all.csv", "each"):
        data = load_dataset(tmp_path / name, spec, ["dog", "cat"])
        assert (data.inputs.tolist(), data.labels.tolist()) == (expected, [1, 0])
    for name, message in (
        ("all.npz", "expected labels, and front and rear"),
        ("all.csv", "no column 'rear'"),
    ):
        with pytest.raises(DatasetError, match=message):
            load_dataset(tmp_path / name, InputSpec.joining({"front": SPEC, "rear": SPEC}))
