"""Turn a checkpoint into the shipped file: `python -m framedrift.models.training.export CHECKPOINT MODEL.onnx`."""

from __future__ import annotations

import io
import warnings
from pathlib import Path

import click
import onnx
import torch
from onnx import numpy_helper

from framedrift.estimators.image.cells import SIDE_PX
from framedrift.models.training.architecture import Matcher

# The newest that onnxruntime 1.11, the last with a GPU wheel for the original Jetson Nano, can load.
OPSET, IR_VERSION = 16, 8


def to_onnx(network: Matcher) -> bytes:
    """A folded network as an ONNX file whose weights keep their names, so that `from_onnx` can read them back."""
    example, file = torch.zeros(2, 3, SIDE_PX, SIDE_PX), io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # the newer exporter cannot write so old an opset
        torch.onnx.export(
            network.eval(), (example, example.clone()), file,  # type: ignore[arg-type]
            input_names=["moving", "fixed"], output_names=["cells"], opset_version=OPSET, dynamo=False,
            dynamic_axes={name: {0: "batch"} for name in ("moving", "fixed", "cells")},
        )  # fmt: skip
    model = onnx.load_from_string(file.getvalue())
    model.ir_version = IR_VERSION
    return bytes(model.SerializeToString())


def from_onnx(path: Path) -> Matcher:
    network = Matcher().folded()
    stored = {each.name: torch.tensor(numpy_helper.to_array(each)) for each in onnx.load(path).graph.initializer}
    network.load_state_dict({name: stored[name] for name in network.state_dict()})
    return network


@click.command(help=__doc__)
@click.argument("checkpoint", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.argument("model", type=click.Path(dir_okay=False, path_type=Path))
def main(checkpoint: Path, model: Path) -> None:
    network = Matcher()
    network.load_state_dict(torch.load(checkpoint, map_location="cpu")["network"])
    model.write_bytes(to_onnx(network.folded()))


if __name__ == "__main__":
    main()
