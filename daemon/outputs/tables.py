"""Results as JSON Lines or CSV."""

from __future__ import annotations

import csv
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

from framedrift.daemon.loop import Output
from framedrift.daemon.results import Result, to_json
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log
from framedrift.estimators.fusion import SIGNALS

_PLAIN = (
    "seq", "time", "time_source", "pts", "file", "status", "grade", "confidence", "reason", "error_px", "valid_ratio",
    "method", "reprojection_px", "flow_residual_px", "elapsed_ms", "reference_id", "epoch", "site", "camera", "run_id",
)  # fmt: skip
DRIFT_COLUMNS = ("x_px", "y_px", "roll_deg", "scale", "max_px")
H_COLUMNS = tuple(f"h{row}{column}" for row in range(3) for column in range(3))
COLUMNS = (
    *_PLAIN, *H_COLUMNS, *(f"drift_{name}" for name in DRIFT_COLUMNS), *SIGNALS,
    "flags", "anchor_id", "width", "height", "reference_width", "reference_height", "zones",
)  # fmt: skip
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")


@contextmanager
def replacing(path: Path, *inputs: Path | None, keep_interrupted: bool = False) -> Iterator[Path]:
    """A scratch path that becomes `path` only if all goes well. A pipe or a device is written directly."""
    if path.is_dir():
        raise UserError(f"{path} is a folder; name a file")
    if path.exists() and any(each and each.exists() and path.samefile(each) for each in inputs):
        raise UserError(f"{path} is also an input; choose another name for the output")
    if path.exists() and not path.is_file():
        yield path
        return
    path = path.resolve()
    scratch = path.with_name(f".{os.getpid()}-{path.name}")
    try:
        scratch.touch()
    except OSError as error:
        raise UserError(f"cannot write {path}: {cause(error)}") from None
    try:
        yield scratch
        scratch.replace(path)
    except KeyboardInterrupt:
        if keep_interrupted:
            log.warning("the results so far are in %s", scratch.replace(path.with_stem(f"{path.stem}.partial")))
        raise
    finally:
        scratch.unlink(missing_ok=True)


class JsonLines(Output):
    def __init__(self, file: TextIO) -> None:
        self._file = file

    def result(self, result: Result) -> None:
        self._file.write(result.json + "\n")


def _cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; a leading apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


class Csv(Output):
    def __init__(self, file: TextIO) -> None:
        self._writer = csv.writer(file)
        self._writer.writerow(COLUMNS)

    def result(self, result: Result) -> None:
        fields = result.fields
        self._writer.writerow(
            [
                *(_cell(fields[name]) for name in _PLAIN),
                *(value for row in fields["H"] or [[None] * 9] for value in row),
                *((fields["drift"] or {}).get(name) for name in DRIFT_COLUMNS),
                *fields["signals"].values(),
                " ".join(fields["flags"]),
                result.estimate.anchor_id,
                *(fields["size"] or (None, None)),
                *(fields["reference_size"] or (None, None)),
                to_json(fields["zones"]) if fields["zones"] else None,
            ]
        )
