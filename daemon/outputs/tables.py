"""Results as JSON Lines or CSV."""

from __future__ import annotations

import csv
import json
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import count
from pathlib import Path
from typing import Any, TextIO

from framedrift.daemon.outputs.output import Output
from framedrift.daemon.results import Result, to_json
from framedrift.daemon.system.files import beginning, replacing
from framedrift.daemon.system.logs import log
from framedrift.daemon.zones.measuring import usable
from framedrift.estimators.tracking.estimate import SIGNALS

_PLAIN = (
    "seq", "time", "time_source", "pts", "file", "status", "grade", "confidence", "reason", "error_px", "valid_ratio",
    "method", "reprojection_px", "flow_residual_px", "elapsed_ms", "reference_id", "epoch", "site", "camera", "run_id",
)  # fmt: skip
DRIFT_COLUMNS = ("x_px", "y_px", "roll_deg", "scale", "max_px")
H_COLUMNS = tuple(f"h{row}{column}" for row in range(3) for column in range(3))
_FIRST_COLUMNS = (
    *_PLAIN, *H_COLUMNS, *(f"drift_{name}" for name in DRIFT_COLUMNS), *SIGNALS,
    "flags", "anchor_id", "width", "height", "reference_width", "reference_height", "zones",
)  # fmt: skip
"""Every release begins its rows with these, since programs may count columns."""
_LATER_PLAIN = ("date", "picture_id")
_ANGLES = ("pan_deg", "tilt_deg")
NESTED_COLUMNS = ("warp", "zone_error_px", "zone_in_view", "zone_stats")
"""Each holds JSON, as `zones` does."""
COLUMNS = (*_FIRST_COLUMNS, *_LATER_PLAIN, *(f"drift_{name}" for name in _ANGLES), *NESTED_COLUMNS)
_STATS = ("r", "g", "b", "gcc", "pixels", "fixed_gcc")
FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r", "'")

csv.field_size_limit(min(sys.maxsize, 1 << 30))  # 200 zones of 500 corners make a cell of two megabytes


def cell(value: Any) -> Any:
    """A spreadsheet would run text that starts like a formula; a leading apostrophe keeps it text."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_STARTS) else value


class Table(Output):
    """Rows for each result, in a file that a resumed run adds to."""

    def __init__(self, file: TextIO) -> None:
        self._file = file
        self._measured: set[tuple[object, object]] = set()

    def result(self, result: Result) -> None:
        if result.fields["picture_id"]:
            self._measured.add((result.fields["file"], result.fields["picture_id"]))
        self._write(result)

    def _write(self, result: Result) -> None:
        raise NotImplementedError

    @classmethod
    def wrote(cls, path: Path) -> bool:
        raise NotImplementedError

    def merge(self, earlier: TextIO, new: TextIO, target: TextIO) -> None:
        """The earlier rows, less those of pictures that this run measured again, and then the new ones."""
        raise NotImplementedError


class JsonLines(Table):
    def _write(self, result: Result) -> None:
        self._file.write(result.json + "\n")

    @classmethod
    def wrote(cls, path: Path) -> bool:
        return beginning(path).startswith(b'{"schema":1,"site":')

    def merge(self, earlier: TextIO, new: TextIO, target: TextIO) -> None:
        for line in earlier:
            with suppress(ValueError, AttributeError):
                if ((row := json.loads(line)).get("file"), row.get("picture_id")) in self._measured:
                    continue
            target.write(line.rstrip("\n") + "\n")
        shutil.copyfileobj(new, target)


class CsvTable(Table):
    columns: Sequence[str]
    least_columns: int

    def __init__(self, file: TextIO) -> None:
        super().__init__(file)
        self._writer = csv.writer(file)
        self._writer.writerow(self.columns)

    def _write(self, result: Result) -> None:
        self._writer.writerows(map(cell, row) for row in self._rows(result))

    def _rows(self, result: Result) -> Iterable[Iterable[Any]]:
        raise NotImplementedError

    @classmethod
    def wrote(cls, path: Path) -> bool:
        """One that has been given other columns has become its owner's."""
        header = beginning(path).splitlines()[0].decode("ascii", "replace").split(",")
        return len(header) >= cls.least_columns and header == list(cls.columns[: len(header)])

    def merge(self, earlier: TextIO, new: TextIO, target: TextIO) -> None:
        again = {(cell(file), picture_id) for file, picture_id in self._measured}
        target.write(new.readline())
        csv.DictWriter(target, self.columns, extrasaction="ignore").writerows(
            row for row in csv.DictReader(earlier) if (row.get("file"), row.get("picture_id")) not in again
        )
        shutil.copyfileobj(new, target)


class ResultsCsv(CsvTable):
    columns, least_columns = COLUMNS, len(_FIRST_COLUMNS)

    def _rows(self, result: Result) -> Iterator[Iterable[Any]]:
        fields = result.fields
        yield [
            *(fields[name] for name in _PLAIN),
            *(value for row in fields["H"] or [[None] * 9] for value in row),
            *((fields["drift"] or {}).get(name) for name in DRIFT_COLUMNS),
            *fields["signals"].values(),
            " ".join(fields["flags"]),
            result.estimate.anchor_id,
            *(fields["size"] or (None, None)),
            *(fields["reference_size"] or (None, None)),
            to_json(fields["zones"]) if fields["zones"] else None,
            *(fields[name] for name in _LATER_PLAIN),
            *((fields["drift"] or {}).get(name) for name in _ANGLES),
            *(to_json(fields[name]) if fields[name] else None for name in NESTED_COLUMNS),
        ]


class StatsCsv(CsvTable):
    """One row for each picture and zone. Of a video, those frames whose zones were measured."""

    columns = (
        "time",
        "file",
        "zone",
        "status",
        "error_px",
        "in_view",
        *_STATS,
        "usable",
        "reason",
        "date",
        "pts",
        "reference_id",
        "picture_id",
    )
    least_columns = len(columns)

    def _rows(self, result: Result) -> Iterator[Iterable[Any]]:
        fields, site = result.fields, result.site
        if result.frame.file is None and not fields["zone_stats"]:
            return
        for name in result.zone_names:
            error_px, in_view, stats = ((fields[field] or {}).get(name) for field in NESTED_COLUMNS[1:])
            reason = fields["reason"] or ("other_reference" if fields["zones"] is None else None)
            yield [
                fields["time"], fields["file"], name, fields["status"], error_px, in_view,
                *((stats or {}).get(each) for each in _STATS),
                "TRUE" if usable(stats, error_px, in_view, site.tracking.tolerance_px) else "FALSE",
                reason, *(fields[each] for each in ("date", "pts", "reference_id", "picture_id")),
            ]  # fmt: skip


def _text(path: Path, mode: str) -> TextIO:
    return open(path, mode, encoding="utf-8", errors="surrogateescape", newline="")  # type: ignore[return-value]


@contextmanager
def table_file(path: Path, kind: type[Table], *, resumed: bool) -> Iterator[Table]:
    """A table that becomes `path` at the end. In a `resumed` run, the earlier rows stay."""
    with replacing(path) as scratch:
        try:
            with _text(scratch, "w") as file:
                table = kind(file)
                yield table
        except KeyboardInterrupt:
            if scratch != path:
                names = (path.with_stem(f"{path.stem}.partial{number or ''}") for number in count())
                kept = next(name for name in names if not name.exists())
                log.warning("the results so far are in %s", scratch.replace(kept))
            raise
        if resumed and path.is_file() and path.stat().st_size and kind.wrote(path):
            with (
                replacing(scratch) as both,
                _text(both, "w") as target,
                _text(path, "r") as old,
                _text(scratch, "r") as new,
            ):
                table.merge(old, new, target)
