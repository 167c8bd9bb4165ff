"""The tracker: its states, and what it does with a frame in each."""
