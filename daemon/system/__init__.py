"""What every part of the daemon needs from the box: errors, the log, and files that are written whole."""
