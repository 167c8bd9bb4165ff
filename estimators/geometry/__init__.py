"""Lenses, warps and poses. Points are in unit coordinates unless their name ends in `_px`."""
