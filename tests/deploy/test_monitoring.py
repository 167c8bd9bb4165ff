import json
import re
import socket
import struct
import subprocess
import time
from contextlib import closing
from itertools import accumulate

import pytest
import requests
import yaml

from benchmarks import rig
from benchmarks.rig import ROOT, until
from framedrift.daemon.outputs.serving import Reply, Server

PROMETHEUS = ROOT / "deploy/prometheus"
VARIABLES = {'=~"$site"': '=~".+"', "$site": "farm", "$camera": "one", "$__rate_interval": "20s"}


def panels(name):
    """Each panel's title and queries, with the variables filled in as Grafana would."""
    found = {}
    for panel in json.loads((ROOT / f"deploy/grafana/dashboards/{name}.json").read_text())["panels"]:
        found[panel["title"]] = [target["expr"] for target in panel["targets"]]
        for variable, value in VARIABLES.items():
            found[panel["title"]] = [query.replace(variable, value) for query in found[panel["title"]]]
    return found


def shipped(name, tmp_path, port):
    """One of the shipped configurations, sped up and pointed at a port."""
    config = yaml.safe_load((PROMETHEUS / name).read_text())
    config["global"] |= {"scrape_interval": "1s", "evaluation_interval": "1s"}
    if "rule_files" in config:
        config["rule_files"] = [str(PROMETHEUS / each) for each in config["rule_files"]]
    config.pop("alerting", None)
    (tmp_path / "cameras.yml").write_text(yaml.safe_dump([{"targets": [f"127.0.0.1:{port}"]}]))
    return config


def promtool(*arguments, **options):
    done = subprocess.run([rig.tool("promtool"), *map(str, arguments)], capture_output=True, text=True, **options)
    return done.returncode, done.stdout + done.stderr


def test_each_alert_passes_its_promtool_test_and_has_advice():
    status, said = promtool("test", "rules", ROOT / "tests/deploy/alerts.test.yml")
    assert status == 0, said
    for rule in yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]:
        assert rule["alert"] in (ROOT / "tests/deploy/alerts.test.yml").read_text()
        assert f"### {rule['alert']}" in (ROOT / "docs/monitoring.md").read_text()
        assert rule["labels"]["severity"] and rule["annotations"].keys() == {"summary", "description"}


class Alertmanager(rig.Part):
    def start(self, webhook):
        config = yaml.safe_load((ROOT / "deploy/alertmanager.yml").read_text())
        config["route"]["group_wait"], config["receivers"][0]["webhook_configs"][0]["url"] = "1s", webhook
        (self.folder / "alertmanager.yml").write_text(yaml.safe_dump(config))
        options = f"--config.file={self.folder}/alertmanager.yml --storage.path={self.folder} --cluster.listen-address="
        self._spawn(
            [rig.tool("prometheus-alertmanager"), *options.split(), f"--web.listen-address=127.0.0.1:{self.port}"]
        )


def test_every_panel_has_data_and_a_real_knock_reaches_a_webhook(daemon, camera, clips, parts, tmp_path):
    prometheus, alertmanager, webhook = (
        parts(rig.Prometheus),
        parts(Alertmanager),
        socket.create_server(("127.0.0.1", 0)),
    )
    alertmanager.start(f"http://127.0.0.1:{webhook.getsockname()[1]}/")
    alerting = {"alertmanagers": [{"static_configs": [{"targets": [f"127.0.0.1:{alertmanager.port}"]}]}]}
    prometheus.start(shipped("prometheus.yml", tmp_path, daemon.port) | {"alerting": alerting})
    daemon.configure(
        zones={"polygons": {"plot": [[200, 220], [400, 220], [300, 330]]}}, tracking={"audit_interval_s": 2}
    )
    daemon.start()
    for queries in (*panels("camera").values(), *panels("fleet").values()):
        for query in queries:
            until(lambda query=query: prometheus.query(query))
    assert promtool("check", "metrics", input=daemon.scrape()) == (0, "")
    assert not prometheus.query("ALERTS") and not prometheus.query(
        '{job="framedrift", __name__=~"framedrift.*", camera=""}'
    )
    camera.start(clips(pan=15))
    until(lambda: prometheus.query('ALERTS{alertname="FramedriftKnock", alertstate="firing", camera="one"}'))
    webhook.settimeout(40)
    with webhook, webhook.accept()[0] as call:
        call.settimeout(10)
        assert any(b"farm/one was knocked" in part for part in accumulate(iter(lambda: call.recv(9999), b"")))


def test_an_agent_behind_nat_pushes_to_the_centre(daemon, parts, tmp_path):
    centre, agent = parts(rig.Prometheus), parts(rig.Prometheus)
    centre.start({}, "--web.enable-remote-write-receiver")
    config = shipped("agent.yml", tmp_path, daemon.port)
    config["remote_write"][0] |= {
        "url": f"http://127.0.0.1:{centre.port}/api/v1/write",
        "queue_config": {"batch_send_deadline": "1s"},
    }
    agent.start(config, "--enable-feature=agent")
    daemon.start()
    assert until(lambda: centre.query("framedrift_reprojection_error_pixels"), 90)[0]["metric"]["box"] == "hill-paddock"


def remote_write(port, name, at_s):
    """One sample, as an agent sends it: protobuf, in one literal block of Snappy."""

    def field(number, body):
        return bytes([number << 3 | 2, len(body)]) + body

    stamp = bytes(round(1000 * at_s) >> shift & 127 | 128 * (shift < 35) for shift in range(0, 42, 7))
    sample = b"\x09" + struct.pack("<d", 1) + b"\x10" + stamp
    message = field(1, field(1, field(1, b"__name__") + field(2, name)) + field(2, sample))
    block = bytes([len(message), len(message) - 1 << 2]) + message
    return requests.post(f"http://127.0.0.1:{port}/api/v1/write", block, timeout=10).status_code


def test_the_centre_takes_the_backlog_of_a_box_that_was_offline_for_a_day(parts, tmp_path):
    centre, now_s = parts(rig.Prometheus), time.time()
    centre.start(shipped("prometheus.yml", tmp_path, rig.spare_port()), "--web.enable-remote-write-receiver")
    until(lambda: remote_write(centre.port, b"online", now_s) == 204)
    assert remote_write(centre.port, b"backlog", now_s - 86400) == 204
    assert centre.query("backlog", now_s - 86399)


def test_the_fleet_queries_are_right_for_200_cameras(daemon, parts, tmp_path):
    daemon.start()
    until(lambda: daemon.metric("mqtt_connected") and daemon.metric("drift_pixels") is not None)
    real = [line for line in daemon.scrape().splitlines() if line.startswith("framedrift")]
    daemon.kill()
    troubles = {
        1: {"source_up{": 0, "track_lost{": 1},
        2: {"track_lost{": 1, '.*reason="no_match"': 1},
        3: {"unacknowledged": 30},
        4: {'.*flag="dirty_lens"': 1},
        5: {"track_lost{": 1, '.*reason="dark"': 1},
    }
    lines = []
    for number in range(200):  # ten sites share twenty camera names
        for line in real:
            series, value = (
                line.replace('"farm"', f'"site-{number % 10}"').replace('"one"', f'"{number // 10}"').split(" ")
            )
            changes = troubles.get(number // 10, {}).items()
            value = next((new for pattern, new in changes if re.match(f"framedrift_{pattern}", series)), value)
            lines.append(f"{series} {value}\n")
    port, prometheus, fleet = rig.spare_port(), parts(rig.Prometheus), panels("fleet")
    with closing(
        Server(f"127.0.0.1:{port}", "fleet", lambda *_: Reply("".join(lines).encode(), "text/plain; version=0.0.4"))
    ):
        prometheus.start(shipped("prometheus.yml", tmp_path, port))
        # One moment for all the queries, since on a busy machine a later scrape may time out.
        at_s = until(lambda: prometheus.query("framedrift_source_up"))[0]["value"][0]
        counts = [int(prometheus.query(queries[0], at_s)[0]["value"][1]) for queries in list(fleet.values())[:6]]
        needs = {
            (each["metric"]["site"], each["metric"]["camera"]): int(each["value"][1])
            for each in prometheus.query(fleet["Cameras, worst first"][0], at_s)
        }
    assert counts == [200, 10, 10, 10, 10, 0]
    assert len(needs) == 200 and [needs["site-7", str(number)] for number in range(6)] == [0, 5, 4, 3, 2, 0]


def test_the_dashboards_are_current():
    pytest.importorskip("grafana_foundation_sdk")
    from deploy.grafana.generate import FOLDER, dashboards

    assert dashboards() == {path.name: path.read_text() for path in FOLDER.iterdir()}
