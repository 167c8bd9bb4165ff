"""Pixels in, frozen values out. Nothing here knows a file, socket, clock or thread."""
