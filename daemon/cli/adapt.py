"""`framedrift adapt`."""

from __future__ import annotations

from importlib.util import find_spec
from pathlib import Path

import click

from framedrift.daemon.cli.progress import progress
from framedrift.daemon.cli.sampling import sample
from framedrift.daemon.config.loading import load_for_footage
from framedrift.daemon.system.errors import UserError
from framedrift.daemon.system.files import OutputGuard, replacing
from framedrift.models.runtime import OnnxModel

_FRAMES = 400


def adapt(source: Path, output: Path, config: Path | None, steps: int, force: bool) -> None:
    if not (find_spec("torch") and find_spec("onnx")):
        raise UserError('adapt needs PyTorch: install with the `train` extra, as in pip install ".[train]"')
    from framedrift.models.training import export, finetune

    site = load_for_footage(config)
    start = OnnxModel(site.model)
    if not start.load():
        raise UserError("there is no model to start from")
    if output.suffix.lower() != ".onnx" or not output.parent.is_dir():
        raise UserError(f"--output {output} must be an .onnx file in a folder that exists")
    OutputGuard([source, start.path], force=force).allow(output, lambda old: OnnxModel(old).load())
    pictures = [
        picture
        for _, picture in sample(source, site.source, _FRAMES, lambda view: view.colour((finetune.FRAME_PX,) * 2))
    ]
    network = export.from_onnx(start.path)
    outcome = finetune.adapt(network, pictures, progress(range(steps), steps, "Training"))
    click.echo(outcome)
    if not outcome.better:
        click.echo(f"That is no clear gain, so {output} is not written. Keep the present model.")
        return
    with replacing(output) as scratch:
        scratch.write_bytes(export.to_onnx(network))
    click.echo(f"Wrote {output}. Name it under `model` in the site file, and restart.")
