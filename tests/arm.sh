#!/bin/sh
# Runs `analyze` from aarch64 wheels under qemu-user, and compares it with this machine. Takes a Python that has framedrift.
set -eu
cd "$(dirname "$0")/.."
python=$1
root=$PWD/.tools/arm
sh deploy/need.sh qemu-user
if [ ! -x "$root/usr/bin/python3" ]; then
    # A private apt state, so that this machine's architectures stay as they are.
    mkdir -p "$root/apt/lists/partial" "$root/apt/archives/partial" "$root/proc"
    : >"$root/apt/status"
    set -- -qq -o APT::Architecture=arm64 -o APT::Architectures=arm64 -o APT::Sandbox::User="$(id -un)" \
        -o Dir::State::lists="$root/apt/lists" -o Dir::State::status="$root/apt/status" -o Dir::Cache="$root/apt"
    apt-get "$@" update
    apt-get "$@" install -y --download-only --no-install-recommends python3 libstdc++6 >/dev/null
    for package in "$root"/apt/archives/*.deb; do dpkg-deb -x "$package" "$root"; done
    [ -e "$root/lib" ] || ln -s usr/lib "$root/lib"
    # onnxruntime reads this as it loads, and crashes on the host's.
    for core in $(seq 0 $(($(nproc --all) - 1))); do
        printf 'processor\t: %s\nFeatures\t: fp asimd\nCPU implementer\t: 0x41\nCPU architecture: 8\nCPU variant\t: 0x1\nCPU part\t: 0xd07\nCPU revision\t: 0\n\n' "$core"
    done >"$root/proc/cpuinfo"
fi
version=$(readlink "$root/usr/bin/python3" | sed 's/python//')
[ -d "$root/wheels/cv2" ] || "$python" -m pip install --quiet --target "$root/wheels" --only-binary :all: --python-version "$version" \
    --platform manylinux_2_28_aarch64 --platform manylinux2014_aarch64 --platform manylinux_2_27_aarch64 --constraint requirements.lock .
"$python" -m tests.same_answers env PYTHONPATH="$root/wheels" qemu-aarch64 -cpu cortex-a57 -L "$root" "$root/usr/bin/python3" -m framedrift
