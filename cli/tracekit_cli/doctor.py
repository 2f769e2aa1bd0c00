import typer

from tracekit_cli.output import emit, screen


def doctor() -> None:
    """Check that recording works here, on the CPU and on each accelerator."""
    from tracekit.capture.doctor import examine
    from tracekit.render.document import to_text

    diagnosis = examine()
    emit(to_text(diagnosis.document(), **screen()))
    raise typer.Exit(0 if diagnosis.passed else 1)
