"""An epoch as the store keeps it: pictures, and compressed JSON for the rest. Lengths are in unit coordinates."""

from __future__ import annotations

import json
import math
import zlib
from typing import Annotated, Any

import cv2
import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from framedrift.daemon.state.epoch import Carry, Epoch, Knock, Owner
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry.homography import inverse
from framedrift.estimators.geometry.lens import PINHOLE, Lens
from framedrift.estimators.geometry.pose import Pose
from framedrift.estimators.geometry.ray_warp import RayWarp
from framedrift.estimators.image.pyramid import Pyramid
from framedrift.estimators.mapping.anchors import Anchor, Map
from framedrift.estimators.solving.calibration import LensEstimate
from framedrift.estimators.solving.prior import NO_EVIDENCE, Evidence

FORMAT = 2
Numbers = Annotated[Any, PlainValidator(lambda given: np.array(given, float)), PlainSerializer(np.ndarray.tolist)]
StoredWarp = tuple[Numbers, Lens, float, float]


class StoredAnchor(BaseModel):
    id: int
    size: Size
    reason: str
    created: str | None
    tie: tuple[StoredWarp, Numbers, Numbers, Numbers]
    error: float | None
    variances: Numbers
    best_inlier_ratio: float
    usual_span: float
    usual_area: float = 0.0


class StoredEpoch(BaseModel):
    format: int = FORMAT
    reference_id: str
    owner: Owner | None = None
    acknowledged: Numbers
    knock: Knock | None = None
    vouched: bool
    expected_id: str | None
    named_id: str | None
    previous: int | None
    zones: dict[str, tuple[Carry, ...] | None] = {}
    anchors: list[StoredAnchor]
    next_id: int
    active_id: int
    last_warp: StoredWarp
    lens: tuple[Lens, tuple[Numbers, Numbers]] = (PINHOLE, NO_EVIDENCE)
    sensor_evidence: Numbers
    since_added_s: float
    since_checked_s: float


_OF_EPOCH = (
    "reference_id",
    "owner",
    "acknowledged",
    "knock",
    "vouched",
    "expected_id",
    "named_id",
    "previous",
    "zones",
)
_OF_MAP = ("next_id", "active_id", "since_added_s", "since_checked_s")
_OF_ANCHOR = ("id", "reason", "best_inlier_ratio", "usual_span", "usual_area")


def _picked(source: object, names: tuple[str, ...]) -> dict[str, Any]:
    return {name: getattr(source, name) for name in names}


def _from_format_1(state: dict[str, Any]) -> dict[str, Any]:
    """Format 1 knew no lens and no owner, and kept a tie as a homography to the reference with one error."""

    def migrated(anchor: dict[str, Any]) -> dict[str, Any]:
        warp, error = RayWarp(inverse(np.array(anchor["to_reference"], float))), anchor["error"]
        tie = Pose.roughly(warp, error, tuple(anchor["size"])) if error else Pose(warp)
        return anchor | {"tie": tie, "variances": anchor["unrest"], "best_inlier_ratio": anchor["best_share"]}

    last_warp = RayWarp(inverse(np.array(state["pose"], float)))
    return state | {"anchors": [migrated(anchor) for anchor in state["anchors"]], "last_warp": last_warp}


def read_state(packed: bytes) -> StoredEpoch:
    state = json.loads(zlib.decompress(packed))
    return StoredEpoch.model_validate(state if "format" in state else _from_format_1(state))


def pack_state(epoch: Epoch) -> bytes:
    anchors = [
        _picked(anchor, _OF_ANCHOR)
        | {"size": anchor.view.size, "created": epoch.created.get(anchor.id), "tie": anchor.tie}
        | {"error": anchor.error if anchor.tied else None, "variances": anchor.variances.round(4)}
        for anchor in epoch.map.anchors
    ]
    state = _picked(epoch, _OF_EPOCH) | _picked(epoch.map, (*_OF_MAP, "last_warp", "lens"))
    state |= {"anchors": anchors, "sensor_evidence": epoch.map.sensor_evidence.astype(float).round(2)}
    return zlib.compress(StoredEpoch.model_validate(state).model_dump_json().encode())


def pack_view(anchor: Anchor) -> tuple[bytes, bytes]:
    """The reference is lossless. The others are fine JPEGs, whose error is far below a camera's, to spare the card."""
    kind, options = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 95]) if anchor.error else (".png", [])
    luma, swatch = cv2.imencode(kind, anchor.view.luma, options)[1], cv2.imencode(".png", anchor.view.swatch)[1]
    return luma.tobytes(), swatch.tobytes()


def _decoded(data: bytes) -> Array:
    return np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED))


def unpack(number: int, picture: bytes, packed: bytes, views: dict[int, tuple[bytes, bytes]]) -> Epoch:
    state = read_state(packed)
    anchors = tuple(
        Anchor(
            view=Pyramid.tinted(_decoded(views[each.id][0]), _decoded(views[each.id][1]), each.size),
            tie=Pose(RayWarp(*each.tie[0]), *each.tie[1:]),
            error=math.inf if each.error is None else each.error,
            variances=each.variances,
            **_picked(each, _OF_ANCHOR),
        )
        for each in state.anchors
    )
    map_ = Map(
        anchors,
        last_warp=RayWarp(*state.last_warp),
        lens=LensEstimate(state.lens[0], Evidence(*state.lens[1])),
        sensor_evidence=state.sensor_evidence.astype(np.float32),
        **_picked(state, _OF_MAP),
    )
    created = {each.id: each.created for each in state.anchors if each.created}
    return Epoch(number, picture, map=map_, created=created, **_picked(state, _OF_EPOCH))
