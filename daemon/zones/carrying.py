"""Zones that name no reference belong to the one that they were first used under, and are carried over from it."""

from __future__ import annotations

from dataclasses import replace
from functools import reduce

from framedrift.daemon.state.epoch import Carry, Epoch
from framedrift.daemon.zones.shapes import Zone


def noted(epoch: Epoch, zones: list[Zone]) -> Epoch:
    """The epoch, knowing that any of these zones that are new to it were drawn on its reference."""
    new = {zone.digest: () for zone in zones if zone.digest not in epoch.zones}
    return replace(epoch, zones={**epoch.zones, **new}) if new else epoch


def carried_over(old: Epoch, new: Epoch, carry: Carry | None) -> Epoch:
    """The new epoch, knowing the way to it for the old one's zones. Without a `carry`, there is none."""
    same = old.reference_id == new.reference_id
    ways = {
        digest: way if same else None if way is None or carry is None else (*way, carry)
        for digest, way in old.zones.items()
    }
    return replace(new, zones=ways | {digest: way for digest, way in new.zones.items() if way is not None})


def placed(zones: list[Zone], reference_id: str | None, epoch: Epoch) -> list[Zone] | None:
    """The zones in the epoch's reference; None if any belongs to another, and the way from there is not known."""
    if reference_id is not None:
        return [zone.scaled(epoch.size) for zone in zones] if reference_id == epoch.reference_id else None
    ways = [epoch.zones.get(zone.digest, ()) for zone in zones]
    if None in ways:
        return None
    return [reduce(Zone.carried, way or (), zone).scaled(epoch.size) for zone, way in zip(zones, ways, strict=True)]
