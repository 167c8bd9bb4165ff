import json
from urllib.parse import unquote, urlsplit

import jsonschema
import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.rig import ROOT
from framedrift.daemon.config import manual
from framedrift.daemon.config.address import CameraAddress
from framedrift.daemon.config.loading import keys, load, section_of
from framedrift.daemon.config.site import Source
from framedrift.daemon.config.starter import add_camera
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.logs import redact

LEAST = "site: farm\ncamera: one\nsource:\n  url: rtsp://127.0.0.1/live\n"


@pytest.fixture
def typed(tmp_path):
    def read(text, encoding="utf-8"):
        (tmp_path / "site.yaml").write_bytes(text.encode(encoding))
        return load(tmp_path / "site.yaml")

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (LEAST, "utf-8-sig"),
        (LEAST, "utf-16"),
        (LEAST.replace("\n", "\r\n"), "utf-8"),
        (f"---\n{LEAST}mqtt:\nmasks:\n  scene:\n", "utf-8"),
    ],
)
def test_files_as_people_save_them(typed, text, encoding):
    assert typed(text, encoding) == typed(LEAST)


def test_values_as_people_type_them(typed):
    site = typed(
        "site: no\ncamera: 01\nsource: {url: 'rtsp://h/', password: 012345}\n"
        "thresholds: {phase_response: 3e-2}\nmqtt: null"
    )
    assert (site.site, site.camera, site.source.secret()) == ("no", "01", "012345")
    assert site.thresholds.phase_response == 0.03 and site.mqtt is None


@pytest.mark.parametrize(
    ("addition", "message"),
    [
        (
            "thresholds:\n  inlier_ration: 0.5",
            ":6: unknown key `thresholds.inlier_ration`; did you mean `thresholds.inlier_ratio`?",
        ),
        ("tolerance_px: 2", ":5: unknown key `tolerance_px`; did you mean `tracking.tolerance_px`?"),
        ("camera: two", ":5: `camera` is already on line 2"),
        ("thresholds:\n  coverage: 70", ":6: thresholds.coverage should be less than or equal to 1; for 70% write 0.7"),
        ("tracking:\n  tolerance_px: 2,5", ":6: tracking.tolerance_px should be a number, with no unit, comma"),
        ("tracking:\n  tolerance_px: .nan", ":6: tracking.tolerance_px should be"),
        ("tracking:\n\ttolerance_px: 2", ":6: YAML does not allow tabs"),
        ("extends: site.yaml", "goes round in a loop"),
        ("extends: gone.yaml", "gone.yaml: No such file"),
        ("mqtt: {prefix: 'a/#'}", ":5: mqtt.prefix becomes part of topics"),
        ("web: {listen: '0.0.0.0:9743'}", ":5: web shows pictures"),
        ("metrics: {listen: 9742}", ":5: metrics.listen must be a host and a port"),
        ("  password: #hunter2", ":5: YAML reads no password here"),
        ("  password: *hunter2", ":5: not valid YAML"),
        ("  password: 'hunter2", "not valid YAML"),
        ("  password: [hunter2]", ":5: source.password should be"),
        ("mqtt: {username: u, password:hunter2}", ":5: a key has no value"),
        ("  timezone: Mars/Olympus", ":5: source.timezone is not a time zone"),
        ("masks:\n  scene: [[[0, 0], [640, 0], [0, 1]]]", "a fraction of the picture's width"),
        ("masks:\n  scene: [" + "[[0,0],[1,0],[0,1]]," * 201 + "]", "at most 200"),
        ("# " + "x" * 300_000, "larger than the limit of 256 KB"),
        (
            "a: &a [1,1,1,1,1,1,1,1,1]\n"
            + "".join(f"{b}: &{b} [{f'*{a},' * 9}]\n" for a, b in zip("abcdefg", "bcdefgh", strict=True)),
            "too many values",
        ),
    ],
    ids=lambda text: text[:30],
)
def test_mistakes_are_refused_with_line_and_remedy(typed, addition, message):
    with pytest.raises(UserError) as refused:
        typed(LEAST + addition)
    assert message in str(refused.value) and "hunter2" not in str(refused.value)


@pytest.mark.parametrize("name", ["../etc", "a/b", "a+b", "#", "$SYS", ".", ""])
def test_names_cannot_escape_a_topic_or_a_path(typed, name):
    with pytest.raises(UserError, match=":2: camera"):
        typed(LEAST.replace("one", json.dumps(name)))


def test_extends_merges_maps_replaces_lists_and_resolves_paths_where_they_stand(tmp_path, typed):
    (tmp_path / "shared").mkdir()
    (tmp_path / "shared/farm.yaml").write_text(
        "tracking: {tolerance_px: 1, knock_px: 30}\nmasks: {scene: [[[0,0],[1,0],[0,1]]]}\n"
        "source: {password_file: secret}"
    )
    site = typed(f"extends: shared/farm.yaml\n{LEAST}tracking: {{tolerance_px: 2}}\nmasks: {{scene: []}}")
    assert (site.tracking.tolerance_px, site.tracking.knock_px, site.masks.scene) == (2, 30, [])
    assert site.source.password_file == tmp_path / "shared/secret"


@pytest.mark.parametrize(
    ("mqtt", "encrypted"),
    [("host: far.example", True), ("host: far.example, tls: false", False), ("host: 127.0.0.1", False)],
)
def test_a_password_leaves_the_box_in_clear_only_on_request(typed, mqtt, encrypted):
    assert typed(f"{LEAST}mqtt: {{{mqtt}, username: u, password: secret}}").mqtt.encrypted == encrypted


@given(st.text(st.characters(codec="utf-8"), min_size=3, max_size=20))
def test_any_password_is_encoded_once(password):
    address = Source(url="rtsp://127.0.0.1/live", username="viewer", password=password).address()
    assert unquote(urlsplit(address.with_login).password) == password


@pytest.mark.parametrize("password", ["p#ss", "p@ss/w:rd?", "100%"])
def test_a_password_typed_into_the_address_is_understood_and_never_shown(password):
    url = f"rtsp://viewer:{password}@127.0.0.1:554/live?token=abc123"
    address = CameraAddress.parse(url)
    assert (address.password, address.url) == (password, "rtsp://127.0.0.1:554/live?token=abc123")
    assert redact(f"cannot open '{url}'") == "cannot open 'rtsp://127.0.0.1:554'"


@pytest.mark.parametrize(
    "path",
    [path for path in sorted((ROOT / "configs/sites").glob("*.yaml")) if path.stem != "north-farm"],
    ids=lambda path: path.stem,
)
def test_the_samples_load_and_fit_the_schema(path):
    assert load(path).camera
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(manual.schema()))


def test_the_schema_catches_an_unknown_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"tracking": {"tolerance": 1}}, json.loads(manual.schema()))


def test_every_key_is_described_and_the_generated_files_are_current():
    assert all(field.description or section_of(field) for _, field in keys())
    assert (ROOT / "docs/site-keys.md").read_text().strip() == manual.reference()
    assert json.loads((ROOT / "configs/site.schema.json").read_text()) == json.loads(manual.schema())


def test_each_starter_file_has_ports_of_its_own_and_is_never_overwritten(tmp_path):
    for name in ("01", "two"):
        add_camera(tmp_path, name, "farm")
    sites = [load(tmp_path / f"{name}.yaml") for name in ("01", "two")]
    assert len({each.listen for site in sites for each in (site.metrics, site.web)}) == 4
    assert "left as it is" in add_camera(tmp_path, "01", "other") and load(tmp_path / "01.yaml") == sites[0]


def test_rectified_pictures_cannot_be_fed_back_as_the_cameras(typed):
    with pytest.raises(UserError, match="is inside"):
        typed("site: a\ncamera: b\nsource: {url: .}\nrectified: {folder: steady}")
