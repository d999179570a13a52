"""Writing results safely. Nothing here deletes or overwrites a file that the same run did not make.

A result that is written in one go is staged in a temporary folder, and appears whole or not at all. A run
that can resume claims its folder with a lock and a marker file, and replaces its own files there.
"""

import json
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from sensecert.errors import InvalidRequestError, PipelineError

_STAGED = ".sensecert-staged-"
_HELD = ".sensecert-held-"  # only the run that has claimed a folder makes such names in it
_LOCK = f"{_HELD}lock"


class OutputError(PipelineError, InvalidRequestError):
    """A result cannot be written where it was asked for."""


def require_free(out: Path) -> None:
    """Refuses `out` if it exists or has no parent. Call it before slow work; staging checks again."""
    with writing_to(out):
        if out.exists() or out.is_symlink():
            raise OutputError(f"{out} already exists; choose a new name")
        if not out.parent.is_dir():
            raise OutputError(f"cannot write {out}: there is no folder {out.parent}")


@contextmanager
def staged_folder(out: Path) -> Iterator[Path]:
    """An empty folder that becomes `out` if the block succeeds, and otherwise leaves no trace."""
    with _staging(out) as staged:
        staged.mkdir()
        try:
            yield staged
        except PipelineError as error:  # the staged name would mean nothing to the reader
            error.args = (str(error).replace(str(staged), str(out)),)
            raise
        _flush(staged.rglob("*"))
        require_free(out)
        staged.rename(out)  # fails if another run has just filled `out`


@contextmanager
def staged_file(out: Path) -> Iterator[Path]:
    """As `staged_folder`, for one file."""
    with _staging(out) as staged:
        yield staged
        _flush([staged])
        out.touch(exist_ok=False)  # renaming alone would replace a file that has appeared meanwhile
        staged.replace(out)


@contextmanager
def claimed_folder(folder: Path, marker: str, identity: Mapping[str, object]) -> Iterator[None]:
    """Holds a folder that is new, empty, or left by a run with this `identity`, against all other runs.

    The JSON file `marker` records the identity: everything that bears on the result. A run that ends with
    nothing written leaves no trace. The block should put its own writes inside `writing_to` or `replacing`.
    """
    with ExitStack() as held:
        with writing_to(folder):
            for new in reversed([each for each in (folder, *folder.parents) if not each.exists()]):
                held.callback(remove_if_empty, new)
            folder.mkdir(parents=True, exist_ok=True)
            _require_own(folder, marker, identity)  # so that not even the lock is put among another's files
            held.enter_context(_locked(folder))
            _require_own(folder, marker, identity)
            for left_by_a_killed_run in folder.glob(f"{_HELD}*/"):
                shutil.rmtree(left_by_a_killed_run)
            if not (folder / marker).exists():
                with replacing(folder) as staged:
                    (staged / marker).write_text(json.dumps(identity, indent=2) + "\n", "utf-8")
        try:
            yield
        finally:
            if _contents(folder) == [marker]:
                (folder / marker).unlink()


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """An empty folder. Once all its files are safely written, they replace those of a claimed `folder`."""
    with writing_to(folder), scratch_in(folder) as staged:
        yield staged
        _flush(files := list(staged.iterdir()))
        for file in files:
            file.replace(folder / file.name)


@contextmanager
def scratch_in(folder: Path) -> Iterator[Path]:
    """A temporary folder inside a claimed `folder`. The block should put its writes inside `writing_to`."""
    with writing_to(folder):
        scratch = tempfile.TemporaryDirectory(prefix=_HELD, dir=folder)
    with scratch as name:
        yield folder / Path(name).name


def remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


@contextmanager
def writing_to(place: object) -> Iterator[None]:
    """Reports an OSError in the block as a failure to write `place`."""
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {place}: {error.strerror or error}") from None


@contextmanager
def _staging(out: Path) -> Iterator[Path]:
    require_free(out)
    with writing_to(out), tempfile.TemporaryDirectory(prefix=_STAGED, dir=out.parent) as name:
        yield Path(name, out.name)


def _flush(paths: Iterable[Path]) -> None:
    """Some file systems report a full disk only now, and a crash must not leave a named but empty file."""
    for path in filter(Path.is_file, paths):
        with path.open("rb+") as file:
            os.fsync(file)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system drops the lock when a process ends, however it ends."""
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise OutputError(f"another run is writing to {folder}; wait for it, or choose a new name") from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows cannot remove an open file
                (folder / _LOCK).unlink()


def _contents(folder: Path) -> list[str]:
    return [path.name for path in folder.iterdir() if not path.name.startswith(_HELD)]


def _require_own(folder: Path, marker: str, identity: Mapping[str, object]) -> None:
    if not _contents(folder):
        return
    try:
        wanted = json.loads(json.dumps(identity))
        unset = {key: None for key, value in wanted.items() if value is None}  # the marker may predate them
        stored = unset | json.loads((folder / marker).read_bytes())
        differing = {key: (stored[key], value) for key, value in wanted.items() if stored[key] != value}
    except (FileNotFoundError, ValueError, KeyError, TypeError):
        raise OutputError(
            f"{folder} already exists, and is no {Path(marker).stem} that can be resumed; "
            "move it, or choose a new name"
        ) from None
    if differing:
        changes = "; ".join(f"with {key} {old}, not {new}" for key, (old, new) in differing.items())
        raise OutputError(
            f"{folder} holds a run {changes}. Repeat that run's command to resume it, or choose a new name"
        )
