"""One reference with all that hangs on it, and its stored form (version 1)."""

from __future__ import annotations

import hashlib
import json
import math
import zlib
from dataclasses import dataclass, field
from typing import Any

import cv2
import numpy as np

from framedrift.estimators.anchors import Anchor, Memory
from framedrift.estimators.arrays import Array, Size
from framedrift.estimators.geometry import IDENTITY, drift, px_per_unit
from framedrift.estimators.view import View


@dataclass
class Epoch:
    number: int
    picture: bytes = field(repr=False)
    """The reference, as an image file."""
    memory: Memory
    acknowledged: Array = field(default_factory=IDENTITY.copy)
    """The pose from which drift counts towards its limit."""
    created: dict[int, str] = field(default_factory=dict)
    """When each anchor was made. It is shown, and never used for ordering."""
    vouched: bool = False
    """True once an operator or the broker has confirmed that no other reference is in use."""
    expected_id: str | None = None
    """The other reference that the broker remembered, until an operator settles the matter."""
    named_id: str | None = None
    """The picture that the site file named when this epoch was last set by an operator."""
    previous: int | None = None
    """The epoch that this one was reset from."""

    def __post_init__(self) -> None:
        self.reference_id = picture_id(self.picture)

    @property
    def size(self) -> Size:
        return self.memory.anchors[0].view.size

    def date_anchors(self, time: str) -> None:
        """Give `time` to the anchors that have none."""
        self.created = {anchor.id: self.created.get(anchor.id) or time for anchor in self.memory.anchors}

    def listing(self) -> list[dict[str, Any]]:
        """The anchors, as they are shown to people."""
        return [
            {
                "id": anchor.id,
                "created": self.created.get(anchor.id),
                "reason": anchor.reason,
                "drift_px": round(drift(anchor.to_reference, anchor.view.size, self.size).max_px, 2)
                if anchor.tied
                else None,
                "error_px": round(anchor.error * px_per_unit(self.size), 3) if anchor.tied else None,
                "active": anchor.id == self.memory.active_id,
            }
            for anchor in list(self.memory.anchors)
        ]


def picture_id(picture: bytes) -> str:
    return hashlib.sha256(picture).hexdigest()[:12]


def pack_view(anchor: Anchor) -> tuple[bytes, bytes]:
    """The reference is lossless. The others are fine JPEGs, whose error is far below a camera's, to spare the card."""
    kind, options = (".jpg", [cv2.IMWRITE_JPEG_QUALITY, 95]) if anchor.error else (".png", [])
    luma, swatch = cv2.imencode(kind, anchor.view.luma, options)[1], cv2.imencode(".png", anchor.view.swatch)[1]
    return luma.tobytes(), swatch.tobytes()


def pack_state(epoch: Epoch) -> bytes:
    """All but the pictures, as compressed JSON. Homographies and errors are in unit coordinates."""
    memory = epoch.memory
    anchors = [
        {
            "id": anchor.id, "size": anchor.view.size, "reason": anchor.reason, "created": epoch.created.get(anchor.id),
            "to_reference": anchor.to_reference.tolist(), "error": anchor.error if anchor.tied else None,
            "unrest": anchor.unrest.round(4).tolist(), "best_share": anchor.best_share, "usual_span": anchor.usual_span,
        }
        for anchor in memory.anchors
    ]  # fmt: skip
    state = {
        "reference_id": epoch.reference_id, "acknowledged": epoch.acknowledged.tolist(), "vouched": epoch.vouched,
        "expected_id": epoch.expected_id, "named_id": epoch.named_id, "previous": epoch.previous,
        "anchors": anchors,
        "next_id": memory.next_id, "active_id": memory.active_id, "pose": memory.frame_to_reference.tolist(),
        "sensor_evidence": memory.sensor_evidence.astype(float).round(2).tolist(),
        "since_added_s": memory.since_added_s, "since_checked_s": memory.since_checked_s,
    }  # fmt: skip
    return zlib.compress(json.dumps(state).encode())


def read_state(packed: bytes) -> dict[str, Any]:
    return dict(json.loads(zlib.decompress(packed)))


def unpack(number: int, picture: bytes, packed: bytes, views: dict[int, tuple[bytes, bytes]]) -> Epoch:
    state, anchors = read_state(packed), []
    for each in state["anchors"]:
        luma, swatch = (
            np.asarray(cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)) for data in views[each["id"]]
        )
        view, error = (
            View.tinted(luma, swatch, tuple(each["size"])),
            math.inf if each["error"] is None else each["error"],
        )
        tie, unrest = np.array(each["to_reference"]), np.array(each["unrest"], float)
        anchors.append(
            Anchor(each["id"], view, each["reason"], tie, error, unrest, each["best_share"], each["usual_span"])
        )
    memory = Memory(
        anchors, state["next_id"], state["active_id"], np.array(state["pose"]),
        np.array(state["sensor_evidence"], np.float32), state["since_added_s"], state["since_checked_s"],
    )  # fmt: skip
    created = {each["id"]: each["created"] for each in state["anchors"]}
    acknowledged = np.array(state["acknowledged"])
    return Epoch(
        number,
        picture,
        memory,
        acknowledged,
        created,
        state["vouched"],
        state["expected_id"],
        state["named_id"],
        state["previous"],
    )
