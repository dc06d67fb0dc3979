"""The general models that come with dawnsi. `models/train.py` makes them."""

from pathlib import Path

GENERAL = {
    name: Path(__file__).parent / f"{name}.safetensors" for name in ("general-blur", "general-ct")
}
