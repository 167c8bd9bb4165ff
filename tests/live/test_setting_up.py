"""`init` and `check` against the cameras and brokers that people have."""

import re
import signal
import socketserver
import ssl
import subprocess
import threading
import time
from contextlib import contextmanager

import pytest
import yaml

from benchmarks.rig import until
from framedrift.daemon.config.site import Source
from framedrift.daemon.sources import discovery
from framedrift.daemon.sources.decoding import AV_MAJOR
from framedrift.daemon.sources.jpeg import as_jpeg
from framedrift.daemon.state import history
from tests.commands import refusal, run
from tests.support import shot, write_pictures

PASSWORD = "p#ss w@rd"


@pytest.fixture
def output(tmp_path):
    """Beside a camera that has the first ports, which the demo's test may take at any moment."""
    (tmp_path / "south.yaml").write_text("metrics: {listen: '127.0.0.1:9742'}\nweb: {listen: '127.0.0.1:9743'}")
    return tmp_path / "north.yaml"


def test_two_commands_lead_from_a_host_to_tracking(camera, clips, daemon, broker, subscriber, output):
    camera.start(clips(), "--password", PASSWORD, "--path", "/stream1", "--udp-only")
    host = f"127.0.0.1:{camera.port}"
    command = "init", host, "--username", "viewer", "--output", output, "--broker", f"127.0.0.1:{broker.port}"
    assert "tried once" in run(*command, input="wrong", status=2).stderr and not output.exists()
    said = run(*command, input=PASSWORD + "\n").stdout
    assert "Tapo" in said and f"framedrift run {output}" in said and PASSWORD not in said + output.read_text()
    assert output.with_suffix(".password").stat().st_mode & 0o777 == 0o600
    assert "replaces nothing" in refusal(*command)
    written = yaml.safe_load(output.read_text())
    daemon.configure(source=written["source"], mqtt=written["mqtt"])
    daemon.start()
    assert subscriber.next("result", status="TRACKING")


def test_a_folder_is_taken_for_the_cameras_uploads(tmp_path, output):
    said = run("init", write_pictures(tmp_path / "in", [0]), "--output", output).stdout
    assert "640x360, good for tracking" in said


@pytest.mark.parametrize("make", [name for name in discovery.MAKES if "older" not in name])
def test_each_make_is_found_by_its_paths(camera, clips, make):
    camera.start(clips(), "--path", discovery.MAKES[make][1][0].partition("?")[0])
    said = []
    offers = discovery.find(Source(url="."), "rtsp", "127.0.0.1", camera.port, said.append)
    assert make in said[0]
    assert offers[0].size == (640, 360)


def test_the_largest_stream_that_the_box_can_afford_is_chosen():
    main, sub = discovery.Offer(None, (3840, 2160), 1.4), discovery.Offer(None, (1280, 720), 0.2)
    assert discovery.choose([main, sub]) == (sub, "1280x720 takes 20% of a core to decode; 3840x2160 would take 140%")
    assert discovery.choose([sub, main._replace(load=0.3)])[0].size == (3840, 2160)


@pytest.fixture
def certificates(tmp_path):
    """A CA as Mosquitto's manual makes it, what that signs, and a camera's own with a name that fits nothing."""
    (tmp_path / "names").write_text("subjectAltName=IP:127.0.0.1")
    commands = [
        f"req -x509 -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.pem"
        for name in ("ca", "cam")
    ]
    for name in ("broker", "box"):
        commands.append(f"req -newkey rsa:2048 -nodes -subj /CN={name} -keyout {name}.key -out {name}.csr")
        commands.append(f"x509 -req -in {name}.csr -CA ca.pem -CAkey ca.key -extfile names -out {name}.pem")
    for command in commands:
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    (tmp_path / "both.pem").write_text((tmp_path / "cam.pem").read_text() + (tmp_path / "cam.key").read_text())
    return tmp_path


@contextmanager
def serving(answer, certificate=None):
    """`answer` writes the whole reply to any request, of HTTP or RTSP."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self):
            while request := b"".join(iter(lambda: self.rfile.readline().strip(), b"")):
                if not answer(self.wfile, request):
                    return

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Handler) as server:
        server.daemon_threads, server.handle_error = True, lambda *_: None
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate)
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"127.0.0.1:{server.server_address[1]}"
        server.shutdown()


def http(kind, body):
    return lambda out, _: out.write(b"HTTP/1.0 200 OK\r\nContent-Type: %b\r\n\r\n%b" % (kind, body)) and None


def trusted_in_one_step(daemon):
    fingerprint = re.search(
        r"certificate is not trusted.*--trust (\w+)", run("check", daemon.site_file, status=2).stdout, re.S
    )[1]
    run("check", daemon.site_file, "--trust", "0" * 64, status=2)
    run("check", daemon.site_file, "--trust", fingerprint)
    daemon.start()
    return daemon.tracking()


def test_a_self_signed_rtsps_camera_is_refused_until_it_is_trusted(daemon, camera, clips, certificates):
    camera.start(clips(), "--password", PASSWORD, "--tls", str(certificates / "both.pem"))
    daemon.configure(source={"url": camera.url.replace("rtsp", "rtsps"), "username": "viewer", "password": PASSWORD})
    assert trusted_in_one_step(daemon)


def test_and_so_is_one_on_https(daemon, certificates):
    with serving(http(b"image/jpeg", as_jpeg(shot())), certificates / "both.pem") as host:
        daemon.configure(source={"url": f"https://{host}/snap"})
        assert trusted_in_one_step(daemon)


def test_mjpeg_over_http_is_video(daemon, subscriber):
    def stream(out, _):
        out.write(b"HTTP/1.0 200 OK\r\nContent-Type: multipart/x-mixed-replace; boundary=b\r\n\r\n")
        for step in range(600):
            picture = as_jpeg(shot(min(step, 9)))
            out.write(b"--b\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (len(picture), picture))
            time.sleep(0.1)

    with serving(stream) as host:
        daemon.configure(source={"url": f"http://{host}/video"})
        assert float(re.search(r"([\d.]+) frames a second", run("check", daemon.site_file).stdout)[1]) > 2
        daemon.start()
        until(lambda: sum(each["status"] == "TRACKING" for each in subscriber.heard["result"]) > 20)


def rtsp(status):
    def answer(out, request):
        sequence = re.search(rb"CSeq: (\d+)", request)[1]
        return out.write(
            b"RTSP/1.0 %b\r\nCSeq: %b\r\n\r\n" % (b"200 OK" if request[:3] == b"OPT" else status, sequence)
        )

    return answer


@pytest.mark.parametrize(
    ("scheme", "answer", "words"),
    [
        ("http", http(b"application/xml", b"<Status><a>wrong channel</a></Status>"), '"wrong channel", which is not'),
        ("http", http(b"image/jpeg", b'{"error": "log in first"}'), "log in first"),
        ("rtsp", rtsp(b"503 Service Unavailable"), "is busy"),
        ("rtsp", rtsp(b"453 Not Enough Bandwidth"), "is busy"),
    ],
    ids=["xml", "json", "busy", "full"],
)
def test_check_names_what_the_camera_said(daemon, scheme, answer, words):
    with serving(answer) as host:
        daemon.configure(source={"url": f"{scheme}://viewer:{PASSWORD}@{host}/a"})
        assert words in run("check", daemon.site_file, status=2).stdout


def test_a_sha256_digest_is_answered_or_named(daemon, camera, clips):
    """The wheel's test logs in by it too, with the newest av."""
    camera.start(clips(), "--password", PASSWORD, "--sha256")
    daemon.configure(source={"url": camera.url, "username": "viewer", "password": PASSWORD})
    words, status = ("SHA-256 digest", 2) if AV_MAJOR < 19 else ("good for tracking", 0)
    assert words in run("check", daemon.site_file, status=status).stdout


def test_check_names_a_camera_that_wants_udp(daemon, camera, clips):
    camera.start(clips(), "--udp-only")
    assert "source.transport: udp" in run("check", daemon.site_file, status=2).stdout


def is_named(daemon, cause, words):
    assert words in run("check", daemon.site_file, status=0 if cause == "no_retain" else 2).stdout
    daemon.start()
    return until(lambda: words in daemon.log and daemon.metric("mqtt_problem", cause=cause))


def test_a_tls_port_and_a_wanted_certificate_are_named_and_one_is_shown(daemon, broker, certificates):
    files = (
        f"{key} {certificates}/{name}"
        for key, name in (("cafile", "ca.pem"), ("certfile", "broker.pem"), ("keyfile", "broker.key"))
    )
    broker.start("\n".join([*files, "require_certificate true", "use_identity_as_username true"]))
    assert is_named(daemon, "tls_port", "speaks TLS")
    daemon.configure(mqtt={"port": broker.port, "ca_file": "ca.pem"})
    assert is_named(daemon, "client_certificate", "wants a client certificate")
    daemon.configure(mqtt=daemon.site["mqtt"] | {"cert_file": "box.pem", "key_file": "box.key"})
    daemon.start()
    until(lambda: daemon.metric("mqtt_connected"))
    assert "a message came back" in run("check", daemon.site_file).stdout and "is lost" not in daemon.log


def test_a_broker_without_retention_works_with_a_warning(daemon, broker, subscriber):
    broker.start("allow_anonymous true\nretain_available false")
    assert is_named(daemon, "no_retain", "keeps no retained messages") and subscriber.next("state", status="TRACKING")


def test_what_an_acl_denies_is_named_and_still_owed(daemon, broker, subscriber, tmp_path):
    (tmp_path / "acl").write_text("topic read #")
    broker.start(f"allow_anonymous true\nacl_file {tmp_path}/acl")
    assert is_named(daemon, "denied", "ACL denies")
    until(lambda: daemon.tracking()["seq"] > 20)
    daemon.send(signal.SIGTERM)
    daemon.process.wait(20)
    assert "event" in [entry.kind for entry in history.History(daemon.state).waiting]
    broker.stop()
    broker.start()
    daemon.start()
    assert subscriber.next("event", since=0, event="ANCHOR_CHANGED")
