"""A certificate as JSON, and back again whole."""

import base64
import json
from collections.abc import Mapping
from dataclasses import asdict, fields
from functools import cache
from typing import TYPE_CHECKING, Any

from sensecert.errors import InvalidRequestError
from sensecert.results import CERTIFICATE_FORMAT, Certificate

if TYPE_CHECKING:
    from pydantic import TypeAdapter


def write_certificate(certificate: Certificate, **beside: object) -> str:
    """Return one line of JSON. Extra keys, such as the input's name, come before the certificate's."""
    return json.dumps({**beside, **asdict(certificate)}, allow_nan=False, default=_base64)


def read_certificate(stored: Mapping[str, Any]) -> Certificate:
    """Rebuild a certificate from a parsed line of JSON, and ignore any extra keys."""
    from pydantic import ValidationError

    version = stored.get("format")
    if type(version) is not int or version < 1:
        raise InvalidRequestError(f"not a certificate: format is {version!r}; expected {CERTIFICATE_FORMAT}")
    if version > CERTIFICATE_FORMAT:
        raise InvalidRequestError(
            f"the certificate has format {version}, and this sensecert reads up to {CERTIFICATE_FORMAT}; "
            "upgrade sensecert"
        )
    known = {field.name: stored[field.name] for field in fields(Certificate) if field.name in stored}
    try:
        return _schema().validate_json(json.dumps(known, allow_nan=False), strict=True)
    except ValidationError as error:
        fault = error.errors()[0]
        place = ".".join(map(str, fault["loc"]))
        raise InvalidRequestError(f"not a certificate: {place}: {fault['msg']}") from None
    except ValueError:
        raise InvalidRequestError("not a certificate: it holds NaN or an infinity") from None


def _base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


@cache
def _schema() -> "TypeAdapter[Certificate]":
    from pydantic import TypeAdapter  # slow to import, and writing does without it

    return TypeAdapter(Certificate)
