#!/bin/sh
# Behind `make install`, `make camera` and `make uninstall`. DESTDIR stages the files and touches no user or service.
set -eu
umask 022
cd "$(dirname "$0")/.."
DESTDIR=${DESTDIR:-}
home=$DESTDIR/opt/framedrift
etc=$DESTDIR/etc/framedrift
units=$DESTDIR/etc/systemd/system
command=$DESTDIR/usr/local/bin/framedrift

fail() { echo "framedrift: $*" >&2; exit 2; }
service() { if [ -z "$DESTDIR" ] && [ -d /run/systemd/system ]; then systemctl "$@"; fi; }
give() { if [ -z "$DESTDIR" ]; then chown "$@"; fi; }

# Each install builds a new environment and then swaps one link, so a failed upgrade leaves the old one running.
build_environment() {
    mkdir -p "$home"
    fresh=$(mktemp -d "$home/env-XXXXXX")
    trap 'rm -rf "$fresh"' EXIT
    chmod 755 "$fresh"
    "$PYTHON" -m venv "$fresh"
    "$fresh/bin/pip" install --quiet --upgrade pip
    if [ -n "${GPU_WHEEL:-}" ]; then
        rm -rf "$home/gpu.new" && mkdir "$home/gpu.new" && cp "$GPU_WHEEL" "$home/gpu.new/"
        rm -rf "$home/gpu" && mv "$home/gpu.new" "$home/gpu"
    fi
    # The pins are the tested versions; a board too old for their wheels gets the newest that it can have.
    set -- --quiet --only-binary av,numpy,opencv-python-headless,onnxruntime,pillow,pillow-heif,simplejpeg ".[systemd]"
    if [ -d "$home/gpu" ]; then
        "$fresh/bin/pip" install "$@" "numpy<2"
        "$fresh/bin/pip" uninstall --quiet --yes onnxruntime # both packages own the same module
        "$fresh/bin/pip" install --quiet "$home"/gpu/*.whl "numpy<2"
        install -D -m 644 deploy/systemd/gpu.conf "$units/framedrift@.service.d/gpu.conf"
    elif [ -n "${UNPINNED:-}" ]; then
        "$fresh/bin/pip" install "$@"
    else
        "$fresh/bin/pip" install "$@" --constraint requirements.lock ||
            fail "the pinned versions do not install here; on an older board add UNPINNED=1"
    fi
    (cd / && "$fresh/bin/python" -c "import framedrift.daemon.service, systemd.daemon")
    (cd / && "$fresh/bin/framedrift" selftest) || fail "the new version cannot track a clip here, so it is not installed"
    if [ -z "$DESTDIR" ]; then
        (cd / && runuser -u framedrift -- "$fresh/bin/framedrift" --version >/dev/null) ||
            fail "the service's user cannot run this Python; give PYTHON= one that is outside any home folder"
    fi
    ln -sfn "$(basename "$fresh")" "$home/current.new"
    mv -T "$home/current.new" "$home/current"
    trap - EXIT
}

install_all() {
    PYTHON=${PYTHON:-$(sh deploy/python.sh)}
    "$PYTHON" -c 'import sys; sys.exit(sys.version_info < (3, 10))' ||
        fail "Python 3.10 or later is needed; name one with PYTHON="
    if [ -z "$DESTDIR" ]; then
        sh deploy/need.sh python3-venv python3-dev gcc pkg-config libsystemd-dev
        id framedrift >/dev/null 2>&1 ||
            useradd --system --user-group --home-dir /var/lib/framedrift --shell /usr/sbin/nologin framedrift
    fi
    build_environment
    install -d -m 2750 "$etc"
    give root:framedrift "$etc"
    install -d -m 750 "$DESTDIR/var/lib/framedrift"
    give framedrift:framedrift "$DESTDIR/var/lib/framedrift"
    install -D -m 644 deploy/systemd/framedrift@.service "$units/framedrift@.service"
    install -D -m 644 -t "$home/docs" docs/*.md
    install -m 644 configs/site.schema.json deploy/systemd/local-camera.conf "$home/"
    mkdir -p "$(dirname "$command")"
    ln -sfn "$home/current/bin/framedrift" "$command"
    service daemon-reload
    service try-restart 'framedrift@*'
    find "$home" -maxdepth 1 -name 'env-*' ! -name "$(readlink "$home/current")" -exec rm -rf {} +
    echo "framedrift is installed."
    if [ -n "${CAMERA:-}" ]; then add_camera; else echo "Add a camera with: sudo make camera CAMERA=orchard-1 ADDRESS=192.0.2.10 LOGIN=admin"; fi
}

add_camera() {
    [ -x "$home/current/bin/python" ] || fail "run 'sudo make install' first"
    if [ -n "${ADDRESS:-}" ]; then
        "$home/current/bin/framedrift" init "$ADDRESS" --output "$etc/${CAMERA:-camera}.yaml" --site "${SITE:-farm}" \
            ${LOGIN:+--username "$LOGIN"} ${BROKER:+--broker "$BROKER"}
        return
    fi
    "$home/current/bin/python" -I -m framedrift.daemon.config.starter "$etc" "${CAMERA:-}" "${SITE:-farm}"
}

uninstall() {
    service stop 'framedrift@*'
    rm -f "$units"/*.wants/framedrift@*.service "$units/framedrift@.service" "$units/framedrift@.service.d/gpu.conf" "$command"
    rm -rf "$home"
    service daemon-reload
    echo "framedrift is removed. Site files stay in $etc, and anchors in $DESTDIR/var/lib/framedrift."
}

[ -n "$DESTDIR" ] || [ "$(id -u)" = 0 ] || fail "run this with sudo"
case ${1:-} in
install) install_all ;;
camera) add_camera ;;
uninstall) uninstall ;;
*) fail "usage: install.sh install|camera|uninstall" ;;
esac
