"""The command train."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dawnsi
from dawnsi.cli.console import note, progress_bars, show_table
from dawnsi.cli.options import SOURCES, Axes, Changes, Device, File, Instrument, Overwrite, Seed
from dawnsi.errors import InputError


def train(
    output: File,
    data: Annotated[
        str | None,
        Argument(metavar="DATA", help=f"Clean signals: {SOURCES} Or a data set, such as mnist."),
    ] = None,
    operator: Instrument = None,
    noise: Annotated[
        str | None,
        Option(help="The range to be ready for: 0-20% (the default), 0.01-0.05 or poisson."),
    ] = None,
    measurements: Annotated[
        str | None, Option(metavar="DATA", help="One for each signal, in place of an operator.")
    ] = None,
    forward: Annotated[
        bool, Option("--forward", help="Learn the measurements from the signals, as an operator.")
    ] = False,
    start: Annotated[
        str | None,
        Option(
            "--from", metavar="MODEL", help="Fine-tune this model. With general, DATA is optional."
        ),
    ] = None,
    minutes: Annotated[
        float | None, Option(help="The time budget, calibration included. The default is 5.")
    ] = None,
    steps: Annotated[int | None, Option(help="A budget in steps, which repeats exactly.")] = None,
    method: Annotated[
        str,
        Option(
            help="dawn, regression or unfolding; a prior: pca, flow, autoregressive or vae; or "
            "from the paper: dawn-paper, daw, si, diffusion or unrolled."
        ),
    ] = "dawn",
    recipe: Annotated[
        str, Option(help="default; or paper, to build and optimise the method as published.")
    ] = "default",
    changes: Changes = None,
    axes: Axes = None,
    seed: Seed = 0,
    device: Device = "auto",
    resume: Annotated[
        bool, Option("--resume", help="Go on with this command's run, if it was cut short.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train and calibrate a model on example signals.

    A range in the operator, as in blur:sigma=1-4, trains one model for the whole family. Ctrl-C
    ends the run early, with a usable model.
    """
    from dawnsi import distributed
    from dawnsi.io import check_file, read_signals
    from dawnsi.io.results import protect
    from dawnsi.specs import as_settings, files_in

    checkpoint = output.with_name(output.name + ".checkpoint")
    resuming = resume and checkpoint.exists()
    if checkpoint.exists() and not resume and not overwrite:
        raise InputError(
            f"{checkpoint} holds a run that was cut short. Go on with it with --resume, or start "
            "afresh with --overwrite."
        )
    check_file(output, overwrite or resuming)
    signals = []
    if data:
        signals = read_signals(data, "train_images")
    paired = []
    if measurements:
        paired = read_signals(measurements, "train_images")
    settings = as_settings(changes or [])
    inputs = [*signals, *paired, *files_in(operator), settings.get("encoder_from"), start]
    protect(inputs, [output])
    with progress_bars() as progress, _interruptions() as stop:
        model = dawnsi.train(
            signals or None,
            _instrument(operator, signals),
            noise,
            measurements=paired or None,
            forward=forward,
            start=start,
            minutes=minutes,
            steps=steps,
            method=method,
            recipe=recipe,
            settings=settings,
            axes=axes,
            seed=seed,
            device=device,
            checkpoint=checkpoint,
            resume=resume,
            stop=stop,
            progress=progress,
        )
        if distributed.rank():
            return
        model.save(output, overwrite or resuming)
    show_table(model.info().items())
    if model.metadata.training.interrupted:
        note("The run was cut short. To finish it, repeat the command with --resume.")
    else:
        checkpoint.unlink(missing_ok=True)
    typer.echo(f"Wrote {output}")


def _instrument(spec: str | None, signals: list[Any]) -> Any:
    """The operator, with its PSF at the pixel size of the examples."""
    from dawnsi.cli.findings import tell_psf
    from dawnsi.operators.blur.lookup import psf_summary
    from dawnsi.specs import as_operator, for_pixels_of

    if spec is None:
        return None
    operator = as_operator(spec)
    if signals:
        first = signals[0]
        operator = for_pixels_of(operator, first.metadata, first.axes or "ZYX", of_signal=True)
    tell_psf(psf_summary(operator))
    return operator


@contextmanager
def _interruptions() -> Iterator[Callable[[], bool]]:
    """Whether Ctrl-C or SIGTERM has come. A second Ctrl-C stops at once."""
    received: list[int] = []

    def handle(number: int, frame: object) -> None:
        if signal.SIGINT in received and number == signal.SIGINT:
            raise KeyboardInterrupt
        received.append(number)

    previous_handlers = {
        number: signal.signal(number, handle) for number in (signal.SIGINT, signal.SIGTERM)
    }
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
