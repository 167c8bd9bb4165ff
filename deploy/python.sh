#!/bin/sh
# Prints the Python to use: python3, unless that is newer than .python-version, the newest for which onnxruntime is built.
set -eu
newest=$(cat "$(dirname "$0")/../.python-version")
if python3 -c "import sys; sys.exit(sys.version_info[:2] > tuple(map(int, '$newest'.split('.'))))"; then
    echo python3
elif command -v "python$newest" >/dev/null; then
    echo "python$newest"
else
    echo "framedrift: onnxruntime has no build for $(python3 -V); install Python $newest, or name another with PYTHON=" >&2
    exit 2
fi
