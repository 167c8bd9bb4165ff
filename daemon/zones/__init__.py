"""Zones: the plots and points that users have drawn, followed into each frame and measured there."""
