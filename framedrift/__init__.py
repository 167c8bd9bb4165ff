"""Says where a fixed camera now points against where it was installed, and how sure that is."""

import os

# Read when the libraries load, so set before any of them can. The work comes in pieces too small to share
# among cores, and idle pool threads would spin on a solar budget.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OPENCV_FOR_THREADS_NUM", "1")
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
