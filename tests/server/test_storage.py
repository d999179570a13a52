import json

import pytest

from sensecert import Certifier, Threat
from sensecert.errors import InvalidRequestError
from sensecert.storage import read_certificate, write_certificate
from tests.pipelines import at, signs


@pytest.fixture(scope="module")
def certificates(tmp_path_factory):
    with Certifier(signs(tmp_path_factory.mktemp("storage") / "signs", one_file=True)) as certifier:
        return [
            certifier.certify(at(1, 1, 1), samples=500, explain=True, threat=Threat(0.01, ("red",))),
            certifier.certify(at(0), samples=20, alpha=1e-20, radius=0.1),
        ]


def test_a_certificate_comes_back_whole_without_the_keys_beside_it(certificates):
    assert certificates[0].explanation
    assert certificates[1].abstention
    for certificate in certificates:
        stored = json.loads(write_certificate(certificate, input="arrêt.png"))
        assert stored["input"] == "arrêt.png"
        assert read_certificate(stored) == certificate


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": 3}, "has format 3.*upgrade"),
        ({"format": None}, "format is None"),
        ({"radius": "0.5"}, "radius: .*number"),
        ({"radius": float("nan")}, "NaN"),
        ({"readings": [{"atom": "stop"}]}, "readings.0.votes"),
        ({"threat": {"shift": 7}}, "shift is 7"),
    ],
)
def test_a_damaged_certificate_is_refused(certificates, change, message):
    with pytest.raises(InvalidRequestError, match=message):
        read_certificate(json.loads(write_certificate(certificates[0])) | change)
