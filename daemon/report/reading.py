"""Results read back from JSON Lines, from CSV, or from a daemon's history."""

from __future__ import annotations

import codecs
import csv
import io
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from framedrift.daemon.outputs.tables import DRIFT_COLUMNS, H_COLUMNS, NESTED_COLUMNS
from framedrift.daemon.state import history
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import log

Row = dict[str, Any]


def _as_cp1252(error: UnicodeError) -> tuple[str, int]:
    """Excel's plain CSV is in Windows' own code page, whose accented letters are never valid UTF-8."""
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252"), error.end


def _encoding(mark: bytes) -> str:
    return "utf-16" if mark in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) else "utf-8-sig"


codecs.register_error("cp1252_where_not_utf8", _as_cp1252)


@contextmanager
def _lines(path: Path) -> Iterator[Iterable[str]]:
    try:
        with path.open("rb") as file:
            yield io.TextIOWrapper(file, _encoding(file.peek(2)[:2]), "cp1252_where_not_utf8", newline="")
    except OSError as error:
        raise UserError(f"cannot read {path}: {cause(error)}") from None
    except (UnicodeError, csv.Error):
        raise UserError(f"{path} is not UTF-8 text; save it as UTF-8") from None


def table(path: Path, needed: str) -> Iterator[tuple[int, dict[str, str]]]:
    """The line number and cells of each row of a CSV file whose header, in lower case, holds one of `needed`."""
    with _lines(path) as file:
        lines, skipped = iter(file), 0
        for first in lines:
            delimiter = max(",;\t|", key=first.count)
            header = [
                name.strip().lower()
                for name in next(csv.reader([first], delimiter=delimiter, skipinitialspace=True), [])
            ]
            if len(header) > 3 and set(header) & set(needed.split()):
                break
            skipped += 1
        else:
            raise UserError(f"{path} has no header line with a column named {' or '.join(needed.split())}")
        reader = csv.reader(chain([first], lines), delimiter=delimiter, skipinitialspace=True)
        next(reader)
        for cells in reader:
            cells = [cell.strip() for cell in cells]
            if any(cells[len(header) :]):
                raise UserError(
                    f"{path}:{reader.line_num + skipped}: more cells than the header has; quote those with commas"
                )
            if any(cells):
                # Where commas do not part the cells, they are decimal marks.
                numbers = cells if delimiter == "," else [_pointed(cell) for cell in cells]
                yield reader.line_num + skipped, dict.fromkeys(header, "") | dict(zip(header, numbers, strict=False))


def _pointed(cell: str) -> str:
    return cell.replace(",", ".") if cell.lstrip("-")[:1].isdigit() and cell[-1].isdigit() else cell


def _from_csv(path: Path) -> Iterator[Row]:
    for line, cells in table(path, "status"):
        try:
            row: Row = {name: cell.removeprefix("'") or None for name, cell in cells.items()}
            for name in ("pts", "error_px", "reprojection_px", "flow_residual_px", "seq"):
                row[name] = row[name] and float(row[name])
            held = row["h00"] is not None
            row["H"] = (
                [[float(row[name]) for name in H_COLUMNS[start : start + 3]] for start in (0, 3, 6)] if held else None
            )
            row["drift"] = {name: float(row[f"drift_{name}"]) for name in DRIFT_COLUMNS} if held else None
            for size, prefix in (("size", ""), ("reference_size", "reference_")):
                row[size] = row[f"{prefix}width"] and [int(float(row[prefix + side])) for side in ("width", "height")]
            row |= {name: from_json(row[name]) for name in ("zones", *NESTED_COLUMNS) if row.get(name)}
        except (KeyError, TypeError, ValueError):
            raise UserError(f"{path}:{line}: not a row as `framedrift analyze` writes it") from None
        yield row


def _from_json(lines: Iterable[str], origin: Path) -> Iterator[Row]:
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield from_json(line)
        except ValueError:
            if line.endswith("\n") or number == 1:
                raise UserError(f"{origin}:{number}: not a framedrift result") from None
            log.warning("the last line of %s is cut short, and left out", origin)


def from_file(path: Path) -> Iterator[Row]:
    if path.suffix.lower() == ".csv":
        yield from _from_csv(path)
    else:
        with _lines(path) as lines:
            yield from _from_json(lines, path)


def _in_time_order(rows: Iterable[Row]) -> Iterator[Row]:
    """Each late upload goes before the first result that was taken after it."""
    rows = list(rows)
    late = sorted((row for row in rows if row.get("late")), key=lambda row: row["time"] or row["date"], reverse=True)
    for row in rows:
        while (
            late
            and "event" not in row
            and not row.get("late")
            and (row["time"] or row.get("date") or "") > (late[-1]["time"] or late[-1]["date"])
        ):
            yield late.pop()
        if not row.get("late"):
            yield row
    yield from reversed(late)


def from_history(folder: Path) -> Iterator[Row]:
    """Results and events alike."""
    try:
        return _in_time_order(_from_json(history.recorded(folder), folder))
    except sqlite3.Error:
        raise UserError(f"cannot read a history in {folder}; has the daemon run, and does this need sudo?") from None
