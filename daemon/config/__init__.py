"""Site files: what they may hold, and how they are read."""
