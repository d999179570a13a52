"""An evaluation's journals, from which a run resumes. Each threat has one, with a line for each example."""

import json
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from sensecert.errors import InvalidRequestError
from sensecert.files.folders import writing_to
from sensecert.files.printing import exact
from sensecert.results import Certificate
from sensecert.storage import read_certificate, write_certificate
from sensecert.threat import EDITS, EVERY_SENSOR, Threat

IDENTITY = "evaluation.json"


@dataclass(frozen=True)
class Record:
    row: int  # in the data set
    input: str
    truth: str
    certificate: Certificate | None
    error: str | None = None  # why there is no certificate


def name_of(threat: Threat) -> str:
    """A name such as "sticker 5" or "gain 0.7,1.4", as on the command line."""
    if not threat.edit:
        return "L2 radius"
    return f"{threat.edit} {','.join(map(exact, threat.gain or [getattr(threat, threat.edit)]))}"


def append(folder: Path, threat: Threat, record: Record) -> None:
    beside = {"row": record.row, "input": record.input, "truth": record.truth}
    if record.certificate:
        line = write_certificate(record.certificate, **beside)
    else:
        line = json.dumps(beside | {"error": record.error})
    with writing_to(folder), (folder / _journal(threat)).open("ab") as file:
        file.write(line.encode() + b"\n")


def resume(folder: Path, digest: str, wanted: Sequence[Threat]) -> dict[Threat, dict[int, Record]]:
    """The finished records by row, under each threat that is `wanted` or that an earlier run began."""
    threats = {_journal(threat): threat for threat in (EVERY_SENSOR, *wanted)}
    done: dict[Threat, dict[int, Record]] = {threat: {} for threat in wanted}
    for path in sorted(folder.glob("records*.jsonl")):
        if path.name in threats or path.name.startswith(tuple(f"records-{edit}-" for edit in EDITS)):
            records = _read(path, digest)
            named = {each.certificate.threat for each in records.values() if each.certificate}
            if any(_journal(threat) != path.name for threat in named):
                raise InvalidRequestError(f"{path}: it holds a certificate against another threat")
            if threat := threats.get(path.name, next(iter(named), None)):
                done[threat] = records
    return done


def _journal(threat: Threat) -> str:
    return f"records-{re.sub('[ ,]', '-', name_of(threat))}.jsonl" if threat.edit else "records.jsonl"


def _read(path: Path, digest: str) -> dict[int, Record]:
    """A last line that an interruption cut short is removed."""
    whole, end, torn = path.read_bytes().rpartition(b"\n")
    records: dict[int, Record] = {}
    for number, line in enumerate(whole.splitlines(), 1):
        try:
            record = _record(json.loads(line))
        except (ValueError, KeyError, TypeError) as error:
            raise InvalidRequestError(f"{path}:{number}: the record is damaged: {error}") from None
        if record.certificate and record.certificate.digest != digest:
            raise InvalidRequestError(f"{path}:{number}: the certificate is from another pipeline")
        records.setdefault(record.row, record)
    if torn:
        os.truncate(path, len(whole + end))
    return records


def _record(stored: dict[str, Any]) -> Record:
    about = int(stored["row"]), stored["input"], stored["truth"]
    if "error" in stored:
        return Record(*about, None, stored["error"])
    return Record(*about, read_certificate(stored))
