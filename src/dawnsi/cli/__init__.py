"""The command line: a thin shell over the Python interface."""

from dawnsi.cli.app import main

__all__ = ["main"]
