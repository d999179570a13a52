import onnx
import pytest
from scipy.special import logit

from sensecert.errors import PipelineError, UnknownPipelineError
from sensecert.pipeline.load import load_pipeline
from tests.pipelines import replace_in, save_linear, save_manifest, signs


@pytest.fixture
def folder(tmp_path):
    return signs(tmp_path / "signs", one_file=True)


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        ("pipeline.toml", 'output = "red"', 'output = "redd"', r"sensors\[2\].output: .* did you mean 'red'"),
        ("pipeline.toml", 'output = "red"', "", r"sensors\[2\].output: all.onnx has the outputs"),
        ("pipeline.toml", "sigma =", "search_budget = -1\nsigma =", "search_budget: found -1"),
        ("pipeline.toml", "sigma =", 'reasoner = "psl"\nsearch_budget = 0\nsigma =', "goes with reasoner"),
        ("pipeline.toml", "sigma =", "sigmma =", "unknown key 'sigmma'; did you mean 'sigma'"),
        ("pipeline.toml", 'kind = "binary"', 'kindd = "binary"', r"sensors\[1\]: unknown key 'kindd'"),
        ("pipeline.toml", "sigma = 0.5", "", "sigma: this key is required"),
        ("pipeline.toml", "sigma = 0.5", "sigma = -1", "sigma: found -1"),
        ("pipeline.toml", "sigma = 0.5", "sigma = 1e-25", "sigma: found 1e-25"),
        ("pipeline.toml", 'kind = "categorical"', 'kind = "categorical"\nceiling = 0', "no world"),
        ("pipeline.toml", "sigma = 0.5", "sigma = nan", "sigma: found nan"),
        ("pipeline.toml", "sigma = 0.5", "sigma = 0,5", "line 3"),
        ("pipeline.toml", "format = 1", "format = 3", "format: found 3"),
        (
            "pipeline.toml",
            'classes = ["stop"',
            'classes = ["stap"',
            "classes: .*'stap'.* did you mean 'stop'",
        ),
        ("pipeline.toml", 'atoms = ["red"]', 'atoms = ["stop"]', r"'stop' is already in sensors\[0\]"),
        ("pipeline.toml", 'atoms = ["red"]', 'atoms = ["red"]\nscale = -1', "scale >= 0"),
        (
            "pipeline.toml",
            'atoms = ["red"]',
            'atoms = ["red"]\nfloor = 0.9\nceiling = 0.1',
            "floor <= ceiling",
        ),
        ("pipeline.toml", 'atoms = ["red"]', 'atoms = ["red"]\nfloor = [0, 0]', "2 numbers for 1 atoms"),
        ("pipeline.toml", "all.onnx", "gone.onnx", r"sensors\[0\].model: cannot read .*gone.onnx"),
        ("pipeline.toml", "all.onnx", "rules.mln", "rules.mln is not a whole ONNX model"),
        ("pipeline.toml", "rules.mln", "gone.mln", "rules: cannot read .*gone.mln: No such file"),
        ("rules.mln", "stop => octagon", "stop => octogon", ":2:9: .*'octogon'.*octagon"),
        ("rules.mln", "1.5 stop => red", "stop.\n!octagon.", r"(?s)no world satisfies.*stop => octagon"),
    ],
)
def test_a_broken_folder_names_the_file_and_the_place(folder, file, old, new, message):
    replace_in(folder / file, old, new)
    with pytest.raises(PipelineError, match=message) as error:
        load_pipeline(folder)
    assert str(folder / file) in str(error.value)


def test_an_unknown_name_suggests_a_bundled_one():
    with pytest.raises(UnknownPipelineError, match="did you mean 'roadsign'"):
        load_pipeline("roadsigns")


def test_files_saved_by_a_windows_editor_are_the_same_pipeline(folder):
    digest = load_pipeline(folder).digest
    for name in ("pipeline.toml", "rules.mln"):
        path = folder / name
        path.write_text(path.read_text().rstrip(), encoding="utf-8-sig", newline="\r\n")
    assert load_pipeline(folder).digest == digest


def test_another_encoding_is_named(folder):
    path = folder / "pipeline.toml"
    path.write_text(path.read_text(), encoding="utf-16")
    with pytest.raises(PipelineError, match="save the file as UTF-8"):
        load_pipeline(folder)


def test_the_digest_follows_settings_rules_and_external_weights(tmp_path):
    folder = signs(tmp_path, one_file=False)
    digests = [load_pipeline(folder).digest]
    for file, old, new in (("pipeline.toml", "sigma = 0.5", "sigma = 0.6"), ("rules.mln", "1.5", "1.6")):
        replace_in(folder / file, old, new)
        digests.append(load_pipeline(folder).digest)
    for weight in (1, 2):
        save_linear(folder / "red.onnx", [weight, 0, 0, 0])
        (folder / "red.data").unlink(missing_ok=True)
        model = onnx.load(folder / "red.onnx")
        onnx.save(
            model, folder / "red.onnx", save_as_external_data=True, location="red.data", size_threshold=0
        )
        digests.append(load_pipeline(folder).digest)
    assert len(set(digests)) == 5


def test_weights_are_followed_through_links_that_stay_in_the_folder(tmp_path):
    """Kubernetes mounts each file as a link into `..data`, itself a link to the current version."""
    mount = tmp_path / "mount"
    version = signs(mount / "..2027_01_02", one_file=True)
    model = onnx.load(version / "all.onnx")
    onnx.save(model, version / "all.onnx", save_as_external_data=True, location="all.data", size_threshold=0)
    (mount / "..data").symlink_to(version.name)
    for file in version.iterdir():
        (mount / file.name).symlink_to(f"..data/{file.name}")
    mounted = load_pipeline(mount)
    assert mounted.digest == load_pipeline(version).digest
    assert all(tensor.raw_data for tensor in mounted.sensors[0].model.load().graph.initializer)

    (version / "all.data").rename(tmp_path / "elsewhere")
    with pytest.raises(PipelineError, match=r"all\.data"):
        load_pipeline(mount)
    (version / "all.data").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(PipelineError, match="leads out of its folder"):
        load_pipeline(mount)


def lamps(folder, rules, **top):
    save_linear(folder / "model.onnx", [[1, -1]])
    sensor = {"model": "model.onnx", "kind": "categorical", "atoms": ["Lit(A)", "Lit(B)"]}
    return save_manifest(folder, [sensor], ["Lit(A)", "Lit(B)"], [1], rules, **top)


@pytest.mark.parametrize(
    ("reasoner", "rules", "expected"),
    [
        ("psl", "!Lit(A) | Lit(B) .", 0.5),
        ("psl", "2 Lit(A) => Lit(B) ^2", 7 / 15),
        ("mln", "/*\n#dialect alchemy\n*/\nLit(lamp)\n1.0986122886681098 Lit(A) <=> Lit(B)", 13 / 41),
        ("mln", "Lit(lamp)\nLit(B) ^ Lit(A) v !Lit(B).\nLit(A) => Lit(A) => Lit(A).", 4 / 24),
    ],
)
def test_format_1_rules_keep_their_meaning(tmp_path, reasoner, rules, expected):
    pipeline = load_pipeline(lamps(tmp_path, rules, reasoner=reasoner))
    assert pipeline.reasoner.marginal("Lit(B)", logit([0.8, 0.2])) == pytest.approx(expected, abs=1e-4)


def test_a_later_pipeline_says_whether_its_rules_are_psls(tmp_path):
    rules = "!Lit(A) | Lit(A) ."
    with pytest.raises(PipelineError, match="variables in PSL and constants in sensecert"):
        load_pipeline(lamps(tmp_path, rules, reasoner="psl", format=2))
    pipeline = load_pipeline(lamps(tmp_path, "Lit(+X) <= 0.8 .", reasoner="psl", format=2))
    assert pipeline.reasoner.marginal("Lit(B)", logit([0.8, 0.2])) == pytest.approx(0.1, abs=1e-4)


def test_a_pipeline_includes_no_file_that_its_digest_would_miss(tmp_path):
    (tmp_path / "more.mln").write_text("Lit(lamp)")
    with pytest.raises(PipelineError, match="found #include"):
        load_pipeline(lamps(tmp_path, '#include "more.mln"', format=2))
