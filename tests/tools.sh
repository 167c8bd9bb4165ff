#!/bin/sh
# Fetches the real parts that the tests run. The servers are unpacked into .tools, since installing would start them.
set -eu
cd "$(dirname "$0")/.."
sh deploy/need.sh python3-gi gir1.2-gst-rtsp-server-1.0 gstreamer1.0-plugins-good gstreamer1.0-plugins-bad \
    ffmpeg glib-networking systemd openssl libfaketime libcjson1 libdlt2 libwrap0 libmosquitto1
command -v chromium >/dev/null || command -v chromium-browser >/dev/null || sh deploy/need.sh chromium fonts-dejavu-core
sudo=$([ "$(id -u)" = 0 ] || echo sudo)
templates=/usr/share/prometheus/alertmanager # Debian's Alertmanager looks nowhere else
[ -e $templates ] || { $sudo mkdir -p "$(dirname $templates)" && $sudo ln -sfn "$PWD/.tools$templates" $templates; }
[ -x .tools/usr/sbin/mosquitto ] && [ -x .tools/usr/bin/promtool ] && [ -x .tools/usr/bin/prometheus-alertmanager ] && exit 0
mkdir -p .tools
cd .tools
wanted="mosquitto prometheus prometheus-alertmanager"
apt-cache show mosquitto >/dev/null 2>&1 || $sudo apt-get update -qq
[ -n "$(apt-cache show promtool 2>/dev/null)" ] && wanted="$wanted promtool"
apt-cache depends mosquitto | grep -o 'libwebsockets[0-9a-z]*' | head -1 | xargs -r sh ../deploy/need.sh
# shellcheck disable=SC2086
apt-get download -qq -o APT::Sandbox::User="$(id -un)" $wanted
for package in ./*.deb; do dpkg-deb -x "$package" . && rm "$package"; done
