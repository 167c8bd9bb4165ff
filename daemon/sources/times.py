"""When pictures were taken, by their EXIF and their paths. A time is right or absent, never invented.

One name seldom says how it is to be read, so names of one layout are read together: `26-05-2026` shows that
`01-06-2026` is day first, and `_0001`, `_0002` show that `_0930` is a counter.
"""

from __future__ import annotations

import re
import statistics
from collections import Counter, defaultdict
from contextlib import suppress
from datetime import date, datetime, timedelta, timezone, tzinfo
from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

from dateutil import parser, tz

_YEAR, _GAP = r"(?P<year>(?:19|20)\d\d)", r"[-_./ ]"
_MONTH = r"(?P<month>(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec))[a-zA-Z]{0,6}"
_DATES = {
    "year first": (
        rf"(?<!\d){_YEAR}{_GAP}?(?P<month>\d\d){_GAP}?(?P<day>\d\d)(?=\d{{4}}|\D|$)",
        rf"(?<!\d){_YEAR}{_GAP}(?P<month>\d\d?){_GAP}(?P<day>\d\d?)(?!\d)",
        rf"(?<!\d){_YEAR}{_GAP}?{_MONTH}{_GAP}?(?P<day>\d\d?)(?!\d)",
    ),
    "day first": (
        rf"(?<!\d)(?P<day>\d\d?){_GAP}(?P<month>\d\d?){_GAP}{_YEAR}(?!\d)",
        rf"(?<!\d)(?P<day>\d\d)(?P<month>\d\d){_YEAR}(?!\d)",
        rf"(?<!\d)(?P<day>\d\d?){_GAP}?{_MONTH}{_GAP}?{_YEAR}(?!\d)",
    ),
    "month first": (
        rf"(?<!\d)(?P<month>\d\d?){_GAP}(?P<day>\d\d?){_GAP}{_YEAR}(?!\d)",
        rf"(?<!\d)(?P<month>\d\d)(?P<day>\d\d){_YEAR}(?!\d)",
        rf"{_MONTH}{_GAP}?(?P<day>\d\d?),?{_GAP}{_YEAR}(?!\d)",
    ),
}
_AFTER_TIME = (
    r"(?:[\s_-]?(?P<half>(?i:[ap]\.?m))(?![a-zA-Z]))?"
    r"(?:[ _-]?(?P<zone>Z|UTC|GMT|[ECMP][SD]T|[CE]ES?T|[BIJ]ST|(?:AE|NZ)[SD]T)(?![a-zA-Z]))?"
    r"(?: ?(?P<offset>\+\d\d(?:[:_-]?\d\d)?|-\d\d:?\d\d)(?!\d))?"
)
_BESIDE_DATE = r"^(?:[-_.,/ T]{0,3}| at )"
_TIMES = (
    r"(?<!\d)(?<!\d[-_.:])(?P<hour>\d\d?)(?P<gap>[-_.:])(?P<minute>\d\d)(?P=gap)(?P<second>\d\d)(?:\.\d+)?(?!\d|(?P=gap)\d\d\b)",
    r"(?<!\d)(?P<hour>\d\d)/(?P<minute>\d\d)/(?P<second>\d\d)(?!\d)",
    r"(?<!\d)(?P<hour>\d\d?)h(?P<minute>\d\d)(?:m(?P<second>\d\d)s?)?(?!\d)",
    rf"{_BESIDE_DATE}(?P<bare>(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d))(?:\d{{2,6}}|\.\d+)?(?!\d)",
    r"(?<!\d)(?P<apart>(?P<bare>(?P<hour>\d\d)(?P<minute>\d\d)(?P<second>\d\d)))(?!\d)(?!.*(?<!\d)\d{6}(?!\d))",
    rf"{_BESIDE_DATE}(?P<bare>(?P<hour>\d\d)(?P<minute>\d\d))(?!\d)",
    rf"{_BESIDE_DATE}(?P<hour>\d\d?)[-_.:](?P<minute>\d\d)(?!\d|[-_.:]\d\d(?!\d))",
)
"""In what follows the date, surest first. `bare` digits may be a counter, above all when `apart` from the date."""
_UNIX_SECONDS = re.compile(r"(?<![^\W_])(1\d{9})(?:\d{3})?(?!\d)")
_LIKE_A_DATE = re.compile(r"(?<!\d)\d\d([-_.])\d\d\1\d\d(?!\d)")
_FORMAT_FIELDS = {"Y": r"\d{4}", "j": r"\d{1,3}", "f": r"\d{1,6}", "s": r"\d{9,10}", "z": r"(?:Z|[+-]\d\d:?\d\d)"}
_FIRST_YEAR = 1990
"""Earlier dates come from a clock that was never set."""
_LONGEST_BURST = 10
"""Pictures that a trail camera takes within one second. More with one EXIF time mean a stuck clock."""
_RESET_STEP = timedelta(days=300)


class Moment(NamedTuple):
    order: datetime
    """For sorting: the time, or the nearest that is known."""
    day: date
    time: datetime | None
    source: str


class Dating(NamedTuple):
    moments: dict[str, Moment]
    unclear: list[str]
    """Names that seem to hold a time, but can be read in more than one way."""
    clock_was_reset: bool


class _Reading(NamedTuple):
    day: date
    time: datetime | None = None
    """As written: with a zone only if the name gives one."""
    zone_name: str | None = None
    bare: int | None = None
    apart: bool = False
    minus: bool = False
    """It ends in a negative offset, which may as well be a counter."""


def _day(pattern: str, name: str) -> tuple[date, str] | None:
    """The last date of this pattern in a path, and what follows it."""
    for found in reversed(list(re.finditer(pattern, name))):
        with suppress(ValueError):
            month = int(found["month"]) if found["month"].isdigit() else parser.parserinfo().month(found["month"])
            if (day := date(int(found["year"]), month or 0, int(found["day"]))).year >= _FIRST_YEAR:
                return day, name[found.end() :]
    return None


def _with_time(day: date, rest: str) -> _Reading:
    found = next(filter(None, (re.search(pattern + _AFTER_TIME, rest) for pattern in _TIMES)), None)
    if found is None:
        return _Reading(day)
    parts = defaultdict(str, {name: text for name, text in found.groupdict().items() if text})
    utc, offset = parts["zone"] in ("Z", "UTC", "GMT"), re.sub(r"(?<=\d)[_-]", ":", parts["offset"])
    minus = offset.startswith("-") and ":" not in offset
    if minus and not re.fullmatch(r"-(0\d|1[0-2])[03]0", offset):
        offset = ""
    reading = _Reading(day, None, None, int(parts["bare"]) if parts["bare"] else None, bool(parts["apart"]), minus)
    text = f"{day} {parts['hour']}:{parts['minute']}:{parts['second'] or '00'} {parts['half']} {offset or 'Z' * utc}"
    with suppress(ValueError):
        time = parser.parse(text)
        time.utcoffset()  # which refuses an offset of a day or more
        return reading._replace(time=time, zone_name=None if time.tzinfo else parts["zone"] or None)
    return reading


@lru_cache(1 << 17)
def _readings(name: str) -> dict[str, _Reading]:
    """Each way in which a path can be read, by the order of its date."""
    readings = {}
    for order, patterns in _DATES.items():
        if days := [found for pattern in patterns if (found := _day(pattern, name))]:
            each = [_with_time(*found) for found in sorted(days, key=lambda found: len(found[1]))]
            readings[order] = next((reading for reading in each if reading.time), each[0])
    if (seconds := _UNIX_SECONDS.search(name)) and not any(reading.time for reading in readings.values()):
        time = datetime.fromtimestamp(int(seconds[1]), timezone.utc)
        if time < datetime.now(timezone.utc) + timedelta(days=1):
            return {"unix": _Reading(time.date(), time)}
    return {"year first": readings["year first"]} if "year first" in readings else readings


def _is_counter(readings: list[_Reading]) -> bool:
    values = sorted({reading.bare for reading in readings if reading.bare is not None})
    if not values or any(reading.bare is not None and not reading.time for reading in readings):
        return bool(values)
    apart = any(reading.apart for reading in readings)
    if len(values) == 1:
        return 0 < values[0] < (10_000 if apart else 10)
    return statistics.median(b - a for a, b in pairwise(values)) == 1 and (apart or values[0] < 100)


def _read_together(names: list[str]) -> tuple[dict[str, _Reading], list[str]]:
    """Names of one layout, by the order that fits most of them; and those that this leaves unclear."""
    votes = Counter(order for name in names for order in _readings(name))
    orders = [order for order, count in votes.items() if count == max(votes.values())]
    chosen, unclear = {}, []
    for name in names:
        possible = {_readings(name)[order] for order in orders if order in _readings(name)}
        if len(possible) == 1:
            chosen[name] = possible.pop()
        elif possible or _LIKE_A_DATE.search(name):
            unclear.append(name)
    if _is_counter(list(chosen.values())):
        chosen = {name: _Reading(each.day) if each.bare is not None else each for name, each in chosen.items()}
    if any(each.minus and each.time and not each.time.tzinfo for each in chosen.values()):
        chosen = {
            name: each._replace(time=each.time and each.time.replace(tzinfo=None)) for name, each in chosen.items()
        }
    return chosen, unclear


def _by_format(name: str, time_format: str) -> _Reading | None:
    def field(found: re.Match[str]) -> str:
        if not found[1]:
            return re.escape(found[0])
        return _FORMAT_FIELDS.get(found[1], r"\d\d?" if found[1] in "dmyHIMS" else r"[^\W\d_]+")

    for found in re.finditer(rf"(?<!\d)(?=({re.sub(r'%(.)|.', field, time_format)}))", name):
        with suppress(ValueError):
            if "%s" in time_format:
                time = datetime.fromtimestamp(int(max(re.findall(r"\d+", found[1]), key=len)), timezone.utc)
            else:
                time = datetime.strptime(found[1], time_format)
            return _Reading(time.date(), time if re.search("%[HIs]", time_format) else None)
    return None


def _moment(reading: _Reading, source: str, zone: tzinfo | None) -> Moment:
    """A local time in the hour that summer time skips or repeats is no single time."""
    written = reading.time or datetime.combine(reading.day, datetime.min.time())
    time = written if written.tzinfo else written.replace(tzinfo=zone or tz.tzlocal())
    sure = reading.time and tz.datetime_exists(time) and not tz.datetime_ambiguous(time)
    utc = time.astimezone(timezone.utc)
    return Moment(utc, reading.day, utc if sure and reading.zone_name in (None, time.tzname()) else None, source)


def _believed(exif: dict[str, datetime], paths: dict[str, _Reading]) -> tuple[dict[str, datetime], bool]:
    """The EXIF times of clocks that were set and running, and whether one fell back to its factory's New Year."""
    counts, kept = Counter(exif.values()), {}
    latest, reset = datetime.min, False
    named: dict[datetime, set[date]] = defaultdict(set)
    for name in exif.keys() & paths.keys():
        named[exif[name]].add(paths[name].day)
    for name, time in exif.items():
        local, new_year = time.replace(tzinfo=None), (time.month, time.day) == (1, 1)
        if new_year and latest - local > _RESET_STEP:
            reset = True
        unset = time.year < _FIRST_YEAR or (time.year, time.month) == (2000, 1) or (reset and local < latest)
        stuck = counts[time] > _LONGEST_BURST or len(named[time]) > 1 or (counts[time] == len(exif) > 1 and new_year)
        contradicted = name in paths and (new_year or counts[time] == len(exif) > 1) and paths[name].time is not None
        if not (unset or stuck or contradicted):
            kept[name], latest = time, max(latest, local)
    return kept, reset


def dated(names: list[str], exif: dict[str, datetime], zone: tzinfo | None, time_format: str | None) -> Dating:
    """`exif` holds the times of those pictures that have one, in the order of their names."""
    paths: dict[str, _Reading] = {}
    unclear, layouts = [], defaultdict(list)
    for name in names:
        if time_format and (reading := _by_format(name, time_format)):
            paths[name] = reading
        elif time_format:
            unclear.append(name)
        else:
            layouts[re.sub(r"\d+", "0", name.rpartition(".")[0])].append(name)
    for group in layouts.values():
        chosen, left = _read_together(group)
        paths |= chosen
        unclear += left
    moments = {name: _moment(reading, "filename", zone) for name, reading in paths.items()}
    believed, reset = _believed(exif, paths)
    for name, time in believed.items():
        if not (time_format and name in paths and paths[name].time):
            moments[name] = _moment(_Reading(time.date(), time), "exif", zone)
    return Dating(moments, [name for name in unclear if name not in moments], reset and len(moments) < len(exif))
