"""The Open Inference Protocol, through Triton's own client and stubs."""

import json

import numpy as np
import pytest
import tritonclient.grpc as triton
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

from sensecert.service.server import Server
from sensecert.service.settings import Settings
from sensecert.signs import draw_sign
from tests.pipelines import at, halfspace


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    plane = halfspace(tmp_path_factory.mktemp("pipelines") / "plane")
    with (
        Server(Settings((plane, "roadsign"), port=0)) as server,
        triton.InferenceServerClient(server.address) as client,
    ):
        yield client


def inputs(array):
    tensor = triton.InferInput("input", list(array.shape), np_to_triton_dtype(array.dtype))
    return [tensor.set_data_from_numpy(array)]


def test_readiness_and_metadata(client):
    assert client.is_server_live()
    assert client.is_server_ready()
    assert client.get_server_metadata().name == "sensecert"
    metadata = client.get_model_metadata("roadsign")
    assert list(metadata.inputs[0].shape) == [-1, 3, 32, 32]
    assert client.is_model_ready("roadsign", metadata.versions[0])
    assert not client.is_model_ready("roadsign", "1")
    assert not client.is_model_ready("nothing")


def test_a_batch_gets_a_certificate_a_row(client):
    batch = np.stack([at(1), at(0), at(-0.2)])
    result = client.infer(
        "plane", inputs(batch), parameters={"radius": 0.5, "alpha": 1e-9}, client_timeout=60
    )
    assert result.as_numpy("label").tolist()[:2] == [b"right", b""]
    assert result.as_numpy("certified").tolist() == [True, False, False]
    assert 0.5 <= result.as_numpy("radius")[0] <= 1
    assert json.loads(result.as_numpy("certificate")[0])["alpha"] == 1e-9


def test_image_files_and_chosen_outputs(client):
    images = np.array([draw_sign("stop"), draw_sign("yield")], dtype=object)
    wanted = [triton.InferRequestedOutput("label")]
    result = client.infer("roadsign", inputs(images), outputs=wanted, parameters={"samples": 200})
    assert result.as_numpy("label").tolist() == [b"stop", b"yield"]
    assert result.as_numpy("radius") is None


@pytest.mark.parametrize(
    ("model", "array", "parameters", "cause"),
    [
        ("plain", at(1), {}, "NOT_FOUND.*did you mean 'plane'"),
        ("plane", at(1).astype(np.float64), {}, "INVALID_ARGUMENT.*FP32"),
        ("plane", at(1)[:3], {}, r"INVALID_ARGUMENT.*shape \[3\]"),
        ("plane", np.zeros((65, 4), np.float32), {}, "INVALID_ARGUMENT.*1 to 64"),
        ("plane", at(1), {"alhpa": 0.1}, "INVALID_ARGUMENT.*did you mean 'alpha'"),
        ("plane", at(1), {"samples": 1.5}, "INVALID_ARGUMENT.*samples is 1.5"),
    ],
)
def test_a_bad_request_names_its_cause(client, model, array, parameters, cause):
    with pytest.raises(InferenceServerException, match=cause):
        client.infer(model, inputs(array), parameters=parameters)
