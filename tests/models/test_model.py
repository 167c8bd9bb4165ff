import cv2
import numpy as np
import pytest
from click.testing import CliRunner

from framedrift.daemon.cli.main import framedrift
from framedrift.models.runtime import SHIPPED, OnnxModel, providers
from tests.commands import run
from tests.support import shot, write_pictures


def test_gpu_providers_come_first_and_others_are_left_out(tmp_path):
    available = ["AzureExecutionProvider", "CPUExecutionProvider", "CUDAExecutionProvider", "TensorrtExecutionProvider"]
    assert [name[:4] for name, _ in providers(available, tmp_path, b"a")] == ["Tens", "CUDA", "CPUE"]
    assert providers(available, tmp_path, b"a")[0] != providers(available, tmp_path, b"b")[0]


@pytest.mark.parametrize("content", [None, b"not a model"])
def test_tracking_goes_on_without_a_model_and_says_so(tmp_path, content):
    if content:
        (tmp_path / "site.onnx").write_bytes(content)
    (tmp_path / "site.yaml").write_text("model: site.onnx")
    pictures = write_pictures(tmp_path / "in", [0, 0, 4])
    cv2.imwrite(str(pictures / "img2.jpg"), shot(load=1))
    done = run("analyze", pictures, "--config", tmp_path / "site.yaml")
    assert "going on without the network" in done.stderr and "2 TRACKING" in done.stderr


def test_the_shipped_file_loads_on_old_runtimes():
    model = pytest.importorskip("onnx").load(SHIPPED)
    assert SHIPPED.stat().st_size <= 5e6 and model.ir_version <= 8
    assert max(each.version for each in model.opset_import) <= 16
    assert model.graph.input[0].type.tensor_type.shape.dim[0].dim_param


@pytest.mark.parametrize("batch", [1, 5])
def test_onnx_and_torch_agree(batch):
    torch = pytest.importorskip("torch")
    from framedrift.models.training.export import from_onnx
    from framedrift.models.training.pairs import make_batch

    moving, fixed = (
        np.ascontiguousarray(each.transpose(0, 3, 1, 2))
        for each in make_batch(np.random.default_rng(0), [shot()], batch)[:2]
    )
    expected = from_onnx(SHIPPED)(torch.from_numpy(moving), torch.from_numpy(fixed)).detach().numpy()
    assert np.mean(np.isclose(OnnxModel()(moving, fixed), expected, atol=0.01, rtol=0.01)) > 0.995


def test_training_resumes_and_exports(tmp_path):
    torch = pytest.importorskip("torch")
    from framedrift.models.training import export, train

    pictures, checkpoint = write_pictures(tmp_path / "in", [0, 30, 60]), tmp_path / "checkpoint.pt"
    for steps in (1, 2):
        train.main([str(checkpoint), str(pictures), "--steps", str(steps)], standalone_mode=False)
        assert torch.load(checkpoint)["step"] == steps
    export.main([str(checkpoint), str(tmp_path / "model.onnx")], standalone_mode=False)
    assert OnnxModel(tmp_path / "model.onnx").load()


@pytest.fixture
def _short_examination(monkeypatch):
    """On fewer pairs, a gain must be larger to count."""
    pytest.importorskip("torch")
    monkeypatch.setattr("framedrift.models.training.finetune._HELD_BATCHES", 2)


@pytest.mark.usefixtures("_short_examination")
def test_adapt_keeps_nothing_that_is_not_better(tmp_path):
    arguments = ["adapt", write_pictures(tmp_path / "in", range(12)), "--output", tmp_path / "site.onnx", "--steps", 1]
    done = CliRunner().invoke(framedrift, [*map(str, arguments)], catch_exceptions=False)
    assert done.exit_code == 0 and "held aside" in done.stdout
    assert (tmp_path / "site.onnx").exists() == ("Wrote" in done.stdout)


@pytest.mark.usefixtures("_short_examination")
def test_the_photometric_loss_trains_a_spoilt_network_back():
    torch = pytest.importorskip("torch")
    from framedrift.models.training import export, finetune

    network = export.from_onnx(SHIPPED)
    with torch.no_grad():
        network.head.bias[-3:-1] += 1.5
    pictures = [
        cv2.resize(shot(infrared=bool(index % 2)), (finetune.FRAME_PX,) * 2, interpolation=cv2.INTER_AREA)
        for index in range(16)
    ]
    outcome = finetune.adapt(network, pictures, range(12))
    assert outcome.better and outcome.known_warp_px[1] < outcome.known_warp_px[0]
