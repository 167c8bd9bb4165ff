"""The command line. Each command imports its work only when it runs, so that `--help` is instant."""

from __future__ import annotations

import atexit
import gc
import logging
import os
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import click

from framedrift.daemon.cli.anchor import anchor
from framedrift.daemon.cli.options import PATH, config, force, output, site_file, source
from framedrift.daemon.system import logs, threads
from framedrift.daemon.system.errors import UserError, cause


@click.group(context_settings={"help_option_names": ["-h", "--help"]}, invoke_without_command=True)
@click.version_option(package_name="framedrift")
@click.pass_context
def framedrift(context: click.Context) -> None:
    """Says where a fixed camera now points against where it was installed, and how sure that is."""
    if context.invoked_subcommand is None:
        click.echo(context.get_help())


@framedrift.command()
@click.argument("address")
@click.option("--username", metavar="NAME", help="The camera's user. Its password is asked for, or read from a pipe.")
@output("The site file to write. Its name becomes the camera's.", default="camera.yaml", show_default=True)
@click.option("--site", default="farm", show_default=True, metavar="NAME", help="The farm or field.")
@click.option("--broker", metavar="HOST[:PORT]", help="The MQTT broker. Default: none.")
@click.option("--ca-file", type=PATH, help="For rtsps and https: the camera's certificate.")
def init(**arguments: Any) -> None:
    """Write and check a site file, from a camera's host, its whole address, or the folder it uploads to."""
    from framedrift.daemon.cli.init import InitOptions, init

    init(InitOptions(**arguments))


@framedrift.command()
@site_file
def run(site_file: Path) -> None:
    """Run the daemon. SIGHUP reloads the file; SIGTERM stops it."""
    from framedrift.daemon.cli.run import run

    run(site_file)


@framedrift.command()
@click.option("--seconds", type=click.FloatRange(0, min_open=True), help="Stop after this long.")
@click.option("--seed", type=click.IntRange(0), default=0, help="Another farm.")
def demo(seconds: float | None, seed: int) -> None:
    """Run the daemon on a simulated farm camera, with a broker of its own."""
    from framedrift.daemon.cli.demo import demo

    demo(seconds, seed)


@framedrift.command()
@source
@config
@output("JSON Lines, or CSV for a .csv name. Default: standard output.")
@click.option("--state", type=PATH, metavar="DIR", help="Keep the anchors here, and resume from them.")
@click.option("--reference", type=PATH, metavar="PICTURE", help="The picture that defines the coordinates.")
@click.option("--rectified", type=PATH, help="Write steady pictures to this new folder, or to a video (.mp4, .mkv).")
@click.option(
    "--border",
    type=click.Choice(["black", "replicate", "crop"]),
    help="Where a frame leaves the reference: black (the default), its edge repeated, or cropped to what all share.",
)
@click.option(
    "--fps",
    type=click.FloatRange(0.01, 1000),
    metavar="N",
    help="Of a --rectified video. Default: the source's, or 10.",
)
@click.option("--keep-lost", is_flag=True, help="In a --rectified video, show each lost frame as a black card.")
@click.option(
    "--stats", type=PATH, metavar="FILE.csv", help="Write the zones' colour: a row for each picture and zone."
)
@click.option("--masks", is_flag=True, help="With a --rectified folder, also write masks of the valid pixels.")
@click.option("--tolerance-px", type=float, metavar="N", help="The error that TRACKING allows. Default: 3.")
@click.option("--include", multiple=True, metavar="GLOB", help="Of a folder, read only the paths that match.")
@click.option("--exclude", multiple=True, metavar="GLOB", help="Of a folder, leave out the paths that match.")
@force
def analyze(**arguments: Any) -> None:
    """Track a video file or a folder of pictures: one result a frame."""
    from framedrift.daemon.cli.analyze import Options, analyze

    analyze(Options(**arguments))


@framedrift.command()
@click.argument("a", type=PATH)
@click.argument("b", type=PATH)
@click.option("--method", type=click.Choice(["auto", "features", "phase", "cnn"]), default="auto", show_default=True)
@click.option("--members", type=int, metavar="N", help="The size of the network's ensemble.")
@click.option("--aggregate", metavar="NAME", help="How its members are combined, such as median or gmean+mean.")
@config
def pair(**arguments: Any) -> None:
    """Print the homography that takes picture B to picture A."""
    from framedrift.daemon.cli.pair import pair

    pair(**arguments)


@framedrift.command()
@site_file
@click.option("--offline", is_flag=True, help="Only validate the file.")
@click.option("--trust", metavar="SHA-256", help="Trust the camera's own certificate, if it has this fingerprint.")
def check(site_file: Path, offline: bool, trust: str | None) -> None:
    """Validate a site file, then try its camera, broker, state folder and model."""
    from framedrift.daemon.config.loading import load

    site = load(site_file)
    click.echo(f"ok    site file: {site.site}/{site.camera}")
    if not offline:
        from framedrift.daemon.cli.check import check

        check(site, site_file, trust)


framedrift.add_command(anchor)


@framedrift.command()
@click.argument("results", type=PATH)
@output("The page to write, or its findings for a .json name.", default="report.html", show_default=True)
@click.option(
    "--boxes", type=PATH, metavar="CSV", help="Downstream boxes, to compare their steadiness before and after."
)
@click.option("--source", type=PATH, help="The folder or video, for pictures. A folder nearby is found by itself.")
@force
def report(**arguments: Any) -> None:
    """Say what happened to a camera, from a results file or a site file's history."""
    from framedrift.daemon.report.page import report

    report(**arguments)


@framedrift.command()
@source
@config
def tune(source: Path, config: Path | None) -> None:
    """Suggest thresholds and masks from a site's own footage, as YAML."""
    from framedrift.daemon.cli.tune import tune

    tune(source, config)


@framedrift.command()
@source
@output("The ONNX file to write.", required=True)
@config
@click.option("--steps", type=click.IntRange(1), default=600, show_default=True, help="Training steps.")
@force
def adapt(**arguments: Any) -> None:
    """Fine-tune the network on a site's own footage. Needs the `train` extra."""
    from framedrift.daemon.cli.adapt import adapt

    adapt(**arguments)


@framedrift.command()
def selftest() -> None:
    """Decode and track a generated clip, to show that this installation works."""
    from framedrift.daemon.cli.selftest import selftest

    selftest()


@framedrift.command()
def schema() -> None:
    """Print the JSON Schema of site files, for editors."""
    from framedrift.daemon.config.manual import schema

    click.echo(schema())


def main() -> None:
    threads.keep_to_one()
    atexit.register(gc.freeze)  # Python's last collection would add a tenth to a short command
    logs.start(logging.WARNING)
    try:
        framedrift.main(prog_name="framedrift", standalone_mode=False)
    except click.Abort:
        sys.exit(130)
    except (click.ClickException, UserError) as error:
        _fail(error.format_message() if isinstance(error, click.ClickException) else str(error), 2)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except OSError as error:
        _fail(f"{error.filename}: {cause(error)}" if error.filename else cause(error), 1)


def _fail(message: str, status: int) -> None:
    click.echo(f"framedrift: {' '.join(logs.redact(message).split())}", err=True)
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(status)  # a thread that is still inside a decoder would crash an orderly exit
