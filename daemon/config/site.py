"""Every key of a site file. The tracker's own are in `estimators.settings`."""

from __future__ import annotations

import math
import os
import re
from dataclasses import replace
from datetime import tzinfo
from pathlib import Path
from typing import Annotated, Literal
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from framedrift.daemon.config.address import CameraAddress, host_and_port, is_loopback
from framedrift.daemon.system.errors import UserError, cause
from framedrift.daemon.system.logs import keep_secret
from framedrift.estimators.settings import MAX_POLYGONS, MAX_VERTICES, Section, Settings, key

STATE_ROOT = Path("/var/lib/framedrift")
PATH_KEYS = (
    "password_file",
    "ca_file",
    "cert_file",
    "key_file",
    "reference",
    "state_dir",
    "model",
    "folder",
    "calibration",
)
PATH_LISTS = (("zones", "pictures"), ("zones", "files"))
UNNAMED = "local", "footage"
RESTART_KEYS = ("site", "camera", "state_dir", "model", "mqtt", "metrics", "web")
"""A reload leaves these as they were."""


def _name(text: str) -> str:
    if not re.fullmatch(r"\w([\w .\-]{0,62}\w)?", text):
        raise ValueError(
            "becomes part of topics and paths: use up to 64 letters and digits, with - _ . or space between"
        )
    return text


def _prefix(text: str) -> str:
    return "/".join(_name(part) for part in text.split("/"))


def _listen(text: str) -> str:
    host_and_port(text)
    return text


def _zone_name(text: str) -> str:
    try:
        ZoneInfo(text)
    except (KeyError, ValueError, OSError):
        raise ValueError("is not a time zone; write one such as Europe/Warsaw or UTC") from None
    return text


def _time_format(text: str) -> str:
    whole_date = re.search("%[Yy]", text) and (re.search("%d", text) or "%j" in text) and re.search("%[mbBj]", text)
    fields = re.findall("%(.?)", text)
    if not (whole_date or "%s" in text) or set(fields) - set("YymbBdjaAHIMSfpzs") or len(set(fields)) < len(fields):
        raise ValueError("needs a whole date in strptime's codes, such as %d-%m-%Y_%H%M, or %s for Unix seconds")
    return text


def _listed(given: object) -> object:
    return [given] if isinstance(given, str | Path) else given


Globs = Annotated[list[str], BeforeValidator(_listed)]
ZoneName = Annotated[str, Field(min_length=1, max_length=100)]
Name = Annotated[str, AfterValidator(_name)]
Listen = Annotated[str, AfterValidator(_listen)]
Border = Literal["black", "replicate", "crop"]
Pixel = Annotated[float, Field(ge=-1e5, le=1e5)]
Polygon = Annotated[list[tuple[Pixel, Pixel]], Field(min_length=3, max_length=MAX_VERTICES)]


class WithPassword(Section):
    password: SecretStr | None = key(None, "The password. Quote it if it holds punctuation.")
    password_file: Path | None = key(None, "A file that holds the password, in place of `password`.")

    @model_validator(mode="after")
    def _one_password(self) -> WithPassword:
        if self.password and self.password_file:
            raise ValueError("has both password and password_file; keep one")
        return self

    @property
    def has_password(self) -> bool:
        return bool(self.password or self.password_file)

    def secret(self) -> str | None:
        """Read afresh, so that a corrected file is noticed."""
        text = self.password.get_secret_value() if self.password else None
        if self.password_file:
            try:
                text = self.password_file.read_text("utf-8-sig").rstrip("\r\n")
            except (OSError, UnicodeError) as error:
                reason = cause(error) if isinstance(error, OSError) else "it is not UTF-8 text"
                raise UserError(f"cannot read the password file {self.password_file}: {reason}") from None
            if not text:
                raise UserError(f"the password file {self.password_file} is empty")
        keep_secret(text or "")
        return text


class Source(WithPassword):
    url: str = Field(
        min_length=1,
        repr=False,
        description="An RTSP, snapshot or MJPEG address, a video file, a folder or /dev/video0.",
    )
    username: str | None = key(None, "The camera's user.")
    ca_file: Path | None = key(None, "For `rtsps` and `https`: the camera's certificate, or the one that signed it.")
    size: str | None = Field(None, pattern=r"^\d{2,5}x\d{2,5}$", description="A USB camera's size, such as `1280x720`.")
    format: str | None = key(None, "A USB camera's format, such as `mjpeg`, `h264` or `yuyv422`.")
    transport: Literal["tcp", "udp"] = key("tcp", "How RTSP packets travel. UDP loses some.")
    decode: Literal["all", "keyframes", "auto"] = key("auto", "`auto` decodes all frames while the box keeps up.")
    decoder: str | None = key(None, "An FFmpeg hardware decoder, such as `h264_v4l2m2m`. Software is the fallback.")
    max_fps: float | None = key(None, "Track no more frames a second than this.", 0.001, 1000)
    interval_s: float | None = key(
        None, "How often a snapshot is taken (10 if unset), or a folder gets a picture.", 0.1, 1e7
    )
    timeout_s: float = key(4, "Silence from the camera for this long is `no_frames`.", 0.5, 600)
    timezone: Annotated[str, AfterValidator(_zone_name)] | None = key(
        None, "For times that name no zone. Unset: the box's."
    )
    time_format: Annotated[str, AfterValidator(_time_format)] | None = key(
        None, "How the time is written in pictures' paths, such as `%d-%m-%Y_%H%M`, where that is not plain to see."
    )
    include: Globs = key([], "Of a folder, read only the paths that match one of these, such as `*.jpg`.")
    exclude: Globs = key([], "Of a folder, leave out the paths that match one of these, such as `*_IR_*`.")
    frozen_after_s: float | None = key(
        10, "A source that repeats one picture for this long is `frozen`. `null` never calls it so.", 1, 1e7
    )

    @field_validator("url")
    @classmethod
    def _address(cls, url: str) -> str:
        for secret in CameraAddress.parse(url).secrets if "://" in url else ():
            keep_secret(secret)
        return url

    @property
    def kind(self) -> Literal["stream", "snapshot", "device", "folder", "video"]:
        if "://" in self.url:
            return "stream" if self.url.lower().startswith("rtsp") else "snapshot"
        if self.url.startswith(("/dev/video", "/dev/v4l/")):
            return "device"
        return "folder" if os.path.isdir(self.url) else "video"

    @property
    def zone(self) -> tzinfo | None:
        return ZoneInfo(self.timezone) if self.timezone else None

    def address(self) -> CameraAddress:
        typed = CameraAddress.parse(self.url)
        return replace(typed, username=self.username or typed.username, password=self.secret() or typed.password)


class Mqtt(WithPassword):
    host: str = Field("127.0.0.1", pattern=r"^[\w.:\-]+$", description="The broker's name or address.")
    port: int | None = key(None, "Unset: 8883 with TLS, else 1883.", 1, 65535)
    username: str | None = key(None, "The broker's user.")
    tls: bool | None = key(None, "Verified TLS. Unset: on with a certificate, or if a password would leave the box.")
    ca_file: Path | None = key(None, "The certificate that signed the broker's, if the system does not know it.")
    cert_file: Path | None = key(None, "This box's certificate, for a broker that asks for one.")
    key_file: Path | None = key(None, "Its private key, without a passphrase, if `cert_file` does not hold it.")
    version: Literal[3, 5] = key(5, "The MQTT version to try first. Only 5 tells of a denied message.")
    prefix: Annotated[str, AfterValidator(_prefix)] = key("framedrift", "The first word of every topic.")
    results: Literal["all", "changes"] = key("all", "`changes` spares a metered link.")
    change_px: float = key(0.5, "With `changes`, a move this large is published.", 0, 1000)
    heartbeat_s: float = key(60, "With `changes`, the longest wait between results, and between states.", 1, 86400)
    home_assistant: bool = key(False, "Announce the camera to Home Assistant.")

    @model_validator(mode="after")
    def _login(self) -> Mqtt:
        if self.has_password and not self.username:
            raise ValueError("has a password but no username")
        if self.key_file and not self.cert_file:
            raise ValueError("has a key_file but no cert_file")
        return self

    @property
    def encrypted(self) -> bool:
        if self.tls is not None:
            return self.tls
        return bool(self.ca_file or self.cert_file) or (self.has_password and not is_loopback(self.host))

    @property
    def broker_port(self) -> int:
        return self.port or (8883 if self.encrypted else 1883)


class Metrics(Section):
    listen: Listen = key("127.0.0.1:9742", "Where `/metrics` is served. Numbers only, so safe to open to a network.")


class Web(WithPassword):
    listen: Listen = key("127.0.0.1:9743", "Where the camera page is served. Beyond loopback it needs a password.")

    @model_validator(mode="after")
    def _guarded(self) -> Web:
        if not self.has_password and not is_loopback(host_and_port(self.listen)[0]):
            raise ValueError("shows pictures, so beyond 127.0.0.1 it needs password or password_file")
        return self


class Zones(Section):
    reference_id: str | None = key(
        None,
        "The reference that they were drawn on; under any other they are withheld. Unset: a reset carries them over.",
    )
    polygons: dict[ZoneName, Polygon] = Field(
        {}, max_length=MAX_POLYGONS, description="Named polygons in reference pixels."
    )
    points: dict[ZoneName, tuple[Pixel, Pixel]] = Field(
        {}, max_length=MAX_POLYGONS, description="Named control points: zones of one vertex."
    )
    pictures: dict[ZoneName, Path] = Field(
        {}, max_length=MAX_POLYGONS, description="Named mask pictures, in which black is the region."
    )
    files: Annotated[list[Path], BeforeValidator(_listed)] = Field(
        [], max_length=MAX_POLYGONS, description="LabelMe or GeoJSON files, in pixels."
    )
    stats_interval_s: float = key(60, "On video, the time between measurements of the zones' colour.", 0, 1e7)


class Rectified(Section):
    folder: Path | None = key(None, "Where the daemon saves rectified pictures. Unset: it saves none.")
    interval_s: float = key(600, "The time between them. From a folder, every picture is saved.", 0.1, 1e7)
    max_megabytes: float = key(1000, "Past this size the oldest of them are deleted.", 0.01, 1e7)
    border: Border = key("black", "What the frame does not cover is black, filled from its edge, or cropped away.")
    crop: float = key(
        0.05,
        "With `crop`, the share cut from each side. Unless this is set, `analyze` finds what all frames share.",
        0,
        0.4,
    )
    masks: bool = key(False, "Also write a mask of the pixels that the frame covers.")


class Events(Section):
    lost_after_s: float = key(10, "A loss of track shorter than this raises no event.", 0, 86400)
    settle_s: float = key(2, "How long a regained track, a knock or a drift past the limit must last.", 0, 3600)


class HistorySettings(Section):
    interval_s: float = key(60, "The time between the results kept on disk, and sent after an outage.", 0.1, 86400)


class Site(Settings):
    site: Name = Field(description="The farm or field, as it appears in topics and labels.")
    camera: Name = Field(description="This camera's name.")
    source: Source
    reference: Path | None = key(None, "A picture that defines the coordinates. Unset: the first good frame.")
    state_dir: Path | None = key(None, f"Where anchors and history are kept. Unset: `{STATE_ROOT}/CAMERA`.")
    model: Path | None = key(None, "An ONNX file from `framedrift adapt`, in place of the shipped one.")
    mqtt: Mqtt | None = Mqtt()
    metrics: Metrics | None = Metrics()
    web: Web | None = Web()
    zones: Zones = Zones()
    rectified: Rectified = Rectified()
    events: Events = Events()
    history: HistorySettings = HistorySettings()

    @model_validator(mode="after")
    def _apart(self) -> Site:
        if (
            self.rectified.folder
            and self.source.kind == "folder"
            and self.rectified.folder.resolve().is_relative_to(Path(self.source.url).resolve())
        ):
            raise ValueError(
                "rectified.folder is inside source.url, where its pictures would be taken for the camera's"
            )
        return self

    @property
    def needs_every_frame(self) -> bool:
        """Whether exact pixels are wanted of frames that need not be keyframes."""
        saved_s = self.rectified.interval_s if self.rectified.folder else math.inf
        return self.source.max_fps is not None or min(saved_s, self.zones.stats_interval_s) < 30

    @property
    def named(self) -> bool:
        """False for footage that is analysed without a site file."""
        return (self.site, self.camera) != UNNAMED

    @property
    def state_folder(self) -> Path:
        return self.state_dir or STATE_ROOT / self.camera
