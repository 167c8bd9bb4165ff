"""Where frames come from. Each source yields `Frame`s, and raises `SourceError` when it cannot."""
