"""The map: anchors tied to the reference, and the rules for adding and choosing them."""
