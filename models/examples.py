"""The examples that the two general models train on. docs/general-models.md credits them."""

from pathlib import Path

import numpy as np
from PIL import Image

from dawnsi.training import procedural

PHOTOGRAPHS = {
    "backgrounds/{}_by_*.jpg": "Bridge Dragonfly Kleiber Picture_0B Picture_1A Wine aitzgorri free "
    "friends greentock life picosdeeuropa seeding sunset",
    "backgrounds/mate/nature/{}.jpg": "Dune Garden LadyBird RainDrops TwoWings YellowFlower",
    "wallpapers/{}/contents/images/2560x1600.jpg": "BytheWater ColdRipple ColorfulCups EveningGlow "
    "FallenLeaf Grey OneStandsOut Path",
    "palapeli/collection/{}.jpg": "castle-maintenon cincinnati-bridge citrus-fruits "
    "european-honey-bee panther-chameleon-female",
    "libjxl-testdata/*/wesaturate/500px/*_{}_srgb8.png": "keong_macan riaphotographs bliznaca",
}
CT_SIDE = 96


def photographs(share, areas=(300**2, 500**2, 800**2)):
    """Each is shrunk to a few sizes, which also removes its noise and its JPEG blocks."""
    for pattern, names in PHOTOGRAPHS.items():
        for name in names.split():
            (path,) = Path(share).glob(pattern.format(name))
            picture = Image.open(path).convert("RGB")
            for area in areas:
                factor = min((area / picture.width / picture.height) ** 0.5, 0.6)
                size = [round(factor * side) for side in picture.size]
                yield np.asarray(picture.resize(size, Image.Resampling.LANCZOS), np.float32) / 255


def crops(pictures, side, each, rng):
    """Squares, of which the flattest half is dropped: wallpapers are mostly sky and bokeh."""
    for picture in pictures:
        corners = rng.integers(np.subtract(picture.shape[:2], side - 1), size=(2 * each, 2))
        squares = [picture[y : y + side, x : x + side] for y, x in corners]
        yield from sorted(squares, key=lambda x: abs(np.diff(x, axis=0)).mean())[each:]


def for_blur(share):
    rng = np.random.default_rng(0)
    pictures = [*crops(photographs(share), 192, 8, rng), *procedural.pictures(640, 192, rng)]
    return [procedural.with_grain(picture, rng) for picture in pictures]


def for_ct(share, heads):
    """Phantoms, head slices, and photographs in and out of a phantom's outline."""
    rng = np.random.default_rng(0)
    examples = procedural.phantoms(3000, CT_SIDE, rng)
    for head in np.load(heads)["train_images"][::3]:
        picture = Image.fromarray((head.astype(np.float32) - 25).clip(0) / 230)
        larger = picture.resize((CT_SIDE,) * 2, Image.Resampling.BICUBIC)
        examples.append(np.asarray(larger).clip(0, 1))
    for index, crop in enumerate(crops(photographs(share), CT_SIDE, 10, rng)):
        outline = (examples[index] > 0.02) | (index % 3 == 0)
        examples.append(crop.mean(-1) * outline)
    return examples
