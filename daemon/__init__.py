"""Everything around the tracker: commands, configuration, sources, outputs and stored state."""
