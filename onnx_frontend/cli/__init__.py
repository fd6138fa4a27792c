"""The `mlgraph` command. Nothing else imports this package, and only this package imports typer and rich."""

from onnx_frontend.cli.app import main

__all__ = ["main"]
