"""A study's folder. docs/file-formats.md has the format, which every later release must read."""

import hashlib
import io
import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np

from jaxqr.errors import JaxqrError
from jaxqr.report.files import UNFINISHED, atomically
from jaxqr.report.tables import write_csv
from jaxqr.study import summary, tables
from jaxqr.study.outcomes import EXTRAS, Outcome, StudyLayout
from jaxqr.study.results import Results

FORMAT = 2
MANIFEST = "study.json"
CHUNKS = "chunks"
REPORTS = ("table.csv", "tidy.csv", "replicates.csv", "table.md", "table.tex", "figure.png")
BY_ESTIMATOR = "estimators.csv"  # a report of studies with extras alone
RECORD = "run.json"


class Chunk(NamedTuple):
    cell: np.ndarray
    replicate: np.ndarray
    outcomes: Outcome
    made_by: dict[str, Any]


class Progress:
    """The outcomes of the first `replicates` replicates of each cell, as far as they are known."""

    def __init__(self, layout: StudyLayout, replicates: int) -> None:
        self.done = np.zeros((len(layout.cells), replicates), bool)
        self.outcomes = layout.empty(*self.done.shape)
        self.made_by: list[dict[str, Any]] = []

    def add(self, chunk: Chunk) -> None:
        wanted = chunk.replicate < self.done.shape[1]
        where = chunk.cell[wanted], chunk.replicate[wanted]
        self.done[where] = True
        for whole, part in zip(self.outcomes, chunk.outcomes, strict=True):
            whole[where] = part[wanted]
        if wanted.any() and chunk.made_by not in self.made_by:
            self.made_by.append(chunk.made_by)


def digest(settings: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()


class Folder:
    def __init__(self, path: Path) -> None:
        """Open a folder that holds a study."""
        self.path, file = path, path / MANIFEST
        try:
            manifest = json.loads(file.read_bytes())
            newer = manifest["format"] > FORMAT
            if not newer:
                self.settings: dict[str, Any] = dict(manifest["settings"])
                self.layout = StudyLayout(**manifest["layout"])
        except OSError as error:
            raise JaxqrError(f"cannot open a study at {file}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise JaxqrError(
                f"{file} is damaged or not jaxqr's; restore it, or choose another folder"
            ) from None
        if newer:
            raise JaxqrError(f"{path} has format {manifest['format']}; upgrade jaxqr to open it")
        self.digest = digest(self.settings)

    @classmethod
    def claim(cls, path: Path, settings: dict[str, Any], layout: StudyLayout) -> "Folder":
        """Start a study at `path` or return to it. Nothing else that lies there is touched."""
        if not (path / MANIFEST).exists():
            names = CHUNKS, RECORD, *REPORTS, *[BY_ESTIMATOR] * bool(layout.extras)
            for name in (name for name in names if (path / name).exists()):
                raise JaxqrError(
                    f"{path / name} exists without a {MANIFEST} and would be overwritten; "
                    "move it, or choose another folder"
                )
            with _atomically(path / MANIFEST) as file:
                manifest = {"format": FORMAT, "settings": settings, "layout": layout._asdict()}
                json.dump(manifest, file, indent=1, allow_nan=False)
        folder = cls(path)
        if folder.settings.get("revision") != settings.get("revision"):
            raise JaxqrError(
                f"{path} was begun by a release of jaxqr that computes replicates differently, so "
                "it cannot be continued. study.load opens it; for new work, choose another folder"
            )
        if folder.digest != digest(settings):
            raise JaxqrError(
                f"{path} holds a study with other settings: "
                f"{_difference(folder.settings, settings)}. Only the number of replicates may "
                "change; choose another folder"
            )
        for leftover in [*path.glob(f"*{UNFINISHED}"), *path.glob(f"{CHUNKS}/*{UNFINISHED}")]:
            leftover.unlink(missing_ok=True)
        return folder

    def chunks(self, discard_damaged: bool = False) -> Iterator[Chunk]:
        """The chunks that pass their checksums."""
        for path in sorted(self.path.glob(f"{CHUNKS}/chunk-*.npz")):
            content = path.read_bytes()
            try:
                arrays = dict(np.load(io.BytesIO(content), allow_pickle=False))
                if not self.layout.extras:  # as in format 1, which has no such arrays
                    arrays |= dict.fromkeys(EXTRAS, np.zeros((len(arrays["cell"]), 0)))
                outcomes = Outcome(*(arrays[name] for name in Outcome._fields))
                made_by, owner = json.loads(str(arrays["made_by"])), str(arrays["study"])
                chunk = Chunk(arrays["cell"], arrays["replicate"], outcomes, made_by)
            except Exception:  # a broken zip file fails in a dozen ways, all meaning the same
                if discard_damaged:
                    path.unlink()
                continue
            if owner != self.digest:
                raise JaxqrError(f"{path} belongs to a study with other settings; move it away")
            yield chunk

    def save(self, chunk: Chunk) -> None:
        # A chunk's first replicate was missing until now, so no sound chunk has this name.
        name = f"chunk-{chunk.replicate[0]:07d}-{chunk.cell[0]:04d}.npz"
        with _atomically(self.path / CHUNKS / name, binary=True) as file:
            np.savez(
                file,
                study=self.digest,
                made_by=json.dumps(chunk.made_by),
                cell=chunk.cell,
                replicate=chunk.replicate,
                **chunk.outcomes._asdict(),
            )

    def report(self, results: Results) -> None:
        """Write the tables, the figure and the record, each whole or not at all."""
        rows = summary.readers_rows(results)
        for name, blocks in [
            ("table.csv", summary.cell_rows(results) if self.layout.extras else rows),
            *[(BY_ESTIMATOR, rows)] * bool(self.layout.extras),
            ("tidy.csv", summary.tidy_rows(results)),
            ("replicates.csv", summary.replicate_columns(results)),
        ]:
            with _atomically(self.path / name) as file:
                write_csv(file, blocks)
        for name, text in [
            ("table.md", tables.markdown(rows)),
            ("table.tex", results.to_latex()),
            (RECORD, json.dumps(results.record, indent=1) + "\n"),
        ]:
            with _atomically(self.path / name) as file:
                file.write(text)
        with _atomically(self.path / "figure.png", binary=True) as file:
            results.plot().savefig(file, format="png", dpi=120)


def load(folder: str | Path) -> Results:
    """The results stored in `folder`, up to the last replicate that every cell has finished."""
    stored = Folder(Path(folder))
    chunks = list(stored.chunks())
    progress = Progress(stored.layout, sum(len(c.cell) for c in chunks) // len(stored.layout.cells))
    for chunk in chunks:
        progress.add(chunk)
    count = int(progress.done.all(axis=0).cumprod().sum())
    if count == 0:
        raise JaxqrError(f"{folder} lacks the first replicate of some cell; run the study again")
    outcomes = Outcome(*(array[:, :count] for array in progress.outcomes))
    record = {"settings": stored.settings, "replicates": count, "made_by": progress.made_by}
    return Results(stored.layout, outcomes, record)


@contextmanager
def _atomically(path: Path, binary: bool = False) -> Iterator[IO[Any]]:
    try:
        with atomically(path, binary) as file:
            yield file
    except OSError as error:
        raise JaxqrError(
            f"cannot write {path}: {error.strerror or error}. What was saved is kept; "
            "put that right and run the study again, or choose another folder"
        ) from None


def _difference(old: Any, new: Any, key: str = "") -> str:
    """The first setting that differs, in words."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        pairs = [(f"{key}[{i + 1}]", old[i], new[i]) for i in range(len(old))]
    elif isinstance(old, dict) and isinstance(new, dict):
        pairs = [(f"{key}.{name}", old.get(name), new.get(name)) for name in new | old]
    else:
        pairs = []
    for inner, was, now in pairs:
        if was != now:
            return _difference(was, now, inner)
    return f"{key.lstrip('.')} is {old!r:.60} there and {new!r:.60} here"
