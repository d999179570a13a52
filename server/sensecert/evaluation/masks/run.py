"""One evaluation of masks: certify each image once, then count its pixels."""

import hashlib
import json
from dataclasses import asdict
from pathlib import Path

from sensecert.datasets.masks import MaskSet
from sensecert.errors import InvalidRequestError
from sensecert.evaluation import records
from sensecert.evaluation.masks.scores import MaskSummary, summarise
from sensecert.evaluation.run import Backend, Settings, certify_rows, fingerprint_of
from sensecert.files.folders import claimed_folder, replacing
from sensecert.progress import counted
from sensecert.request import Options, Usual
from sensecert.threat import EVERY_SENSOR

APPLICABLE = ("samples", "alpha", "radii", "limit", "seed")


def evaluate_masks(
    backend: Backend, data: MaskSet, out: str | Path, settings: Settings | None = None
) -> MaskSummary:
    """Certify `data` at the one radius in `settings.radii`, and write the results to `out`. It resumes."""
    info, out, settings = backend.info, Path(out), settings or Settings()
    if not info.gives_masks or data.classes != info.classes:
        raise InvalidRequestError(f"{info.name} gives no masks of the classes {list(data.classes)}")
    for name, value in vars(settings).items():
        if name not in APPLICABLE and value != getattr(Settings, name):
            raise InvalidRequestError(f"{info.name} gives a mask, and {name} does not go with one")
    if len(radii := settings.radii or [None]) > 1:
        raise InvalidRequestError("a mask is tested at one radius; give each of the radii its own run")
    options = Options(samples=settings.samples, alpha=settings.alpha, radius=radii[0])
    rows, truth = settings.rows(len(data.images)), hashlib.sha256()
    for row in rows:  # a bad mask also fails here, before any draw
        truth.update(data.mask(row).tobytes())
    identity = {
        "digest": info.digest,
        **options,
        "samples": "usual" if isinstance(settings.samples, Usual) else settings.samples,
        "examples": len(rows),
        "data": fingerprint_of(data.images, rows),
        "masks": f"sha256:{truth.hexdigest()}",
    }
    with claimed_folder(out, records.IDENTITY, identity):
        done = records.resume(out, info.digest, [EVERY_SENSOR])[EVERY_SENSOR]
        for row in counted("evaluating", [row for row in rows if row not in done]):
            (done[row],) = certify_rows(backend, data.images, [row], options)
            records.append(out, EVERY_SENSOR, done[row])
        summary = summarise(info, [done[row] for row in rows], map(data.mask, rows))
        with replacing(out) as staged:
            (staged / "summary.json").write_text(json.dumps(asdict(summary), indent=2) + "\n", "utf-8")
            (staged / "summary.md").write_text(f"{summary.text}\n\n{summary.table.markdown()}\n", "utf-8")
        return summary
