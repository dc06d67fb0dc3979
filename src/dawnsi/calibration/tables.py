"""Corrections that were fitted on held-out examples, as tables over the noise level."""

from statistics import NormalDist

import torch
from torch import Tensor, nn

from dawnsi import fourier
from dawnsi.errors import InputError
from dawnsi.fourier import Shape, spatial_shape
from dawnsi.linalg import interpolate, per_item

HIGHEST_LEVEL = 0.999
GROUPS = 24
"""Pixels are calibrated in this many groups of equal size, by their std."""
SCORES = torch.linspace(0, NormalDist().inv_cdf((1 + HIGHEST_LEVEL) / 2), 34, dtype=torch.float32)
"""The levels in the tables, each as the multiple of the std that it takes for a Gaussian."""
FREQUENCIES = torch.tensor([0, *(2 ** (step / 2) for step in range(-10, 0))], dtype=torch.float32)
"""The spatial scales at which the samples' spread is set, in cycles a pixel."""
PLACES = torch.linspace(-6.5, 0, 32, dtype=torch.float32)
"""The `Bands.places` at which the residual's allowance is kept."""
_LOOKUP_POINTS = 256


def check_level(level: float) -> float:
    if not 0 < level <= HIGHEST_LEVEL:
        raise InputError(
            f"The level is a probability above 0 and at most {HIGHEST_LEVEL}, such as 0.9, "
            f"not {level:g}."
        )
    return level


def scale_weights(shape: Shape, values: Tensor) -> Tensor:
    """Spread `values` (scales, ...) over the coefficients of a DCT: (*shape, ...)."""
    doubled = fourier.radial_frequency(tuple(2 * n for n in shape), values.device)
    frequency = fourier.crop(doubled, shape)
    return interpolate(frequency, FREQUENCIES.to(values.device), values)


class Calibration(nn.Module):
    """Each table has one row a noise level. Between the levels, rows are interpolated in log σ."""

    log_sigma: Tensor
    std_gain: Tensor
    """RMS error over the RMS of the method's own std."""
    group_centres: Tensor
    """The median log std of each group of pixels."""
    quantiles: Tensor
    """(levels, scores, groups): the conformal quantiles of |x − mean| / std."""
    scale_gain: Tensor
    """At each spatial scale, RMS error over the spread of the method's own samples."""
    band_allowance: Tensor
    """(levels, places): the log ratio of residual to noise power that valid data stays under."""
    gross_allowance: Tensor
    """The largest gross residual of valid data."""
    typical_range: Tensor
    """The median max − min of a clean measurement."""
    typical_peak: Tensor
    """The median max |b| of a measurement, in the user's units."""

    def __init__(self, levels: int) -> None:
        """Until they are filled, the tables give Gaussian intervals and allow any residual."""
        super().__init__()
        for name, shape in {
            "log_sigma": (levels,),
            "std_gain": (levels,),
            "group_centres": (levels, GROUPS),
            "quantiles": (levels, len(SCORES), GROUPS),
            "scale_gain": (levels, len(FREQUENCIES)),
            "band_allowance": (levels, len(PLACES)),
            "gross_allowance": (levels,),
            "typical_range": (),
            "typical_peak": (),
        }.items():
            self.register_buffer(name, torch.ones(shape))
        self.quantiles.copy_(SCORES[:, None])
        self.band_allowance.fill_(80)
        self.gross_allowance.fill_(1e31)

    def at(self, sigma: Tensor, table: Tensor) -> Tensor:
        """The row of `table` for each item's noise level: (N, ...)."""
        return interpolate(sigma.log(), self.log_sigma, table)

    def std(self, own_std: Tensor, sigma: Tensor) -> Tensor:
        """The calibrated std, from the method's own."""
        return own_std * per_item(self.at(sigma, self.std_gain), own_std)

    def allowance(self, places: Tensor, sigma: Tensor) -> Tensor:
        """For bands at `places`, the ratio of residual to noise power to allow: (N, bands)."""
        by_place = self.at(sigma, self.band_allowance).T
        return interpolate(places, PLACES.to(places.device), by_place).T.exp()

    def multiple(self, std: Tensor, sigma: Tensor, level: float) -> Tensor:
        """At each pixel, the half-width in stds of the interval of probability `level`."""
        score = std.new_tensor(NormalDist().inv_cdf((1 + check_level(level)) / 2))
        by_level = interpolate(score, SCORES.to(std.device), self.quantiles.transpose(0, 1))
        quantiles = self.at(sigma, by_level)
        centres = self.at(sigma, self.group_centres)
        # Worked out on an even grid of log std, so that each pixel only has to look it up.
        spacing = (centres[:, -1:] - centres[:, :1]).clamp(min=1e-6) / (_LOOKUP_POINTS - 1)
        log_std = centres[:, :1] + spacing * torch.arange(_LOOKUP_POINTS, device=std.device)
        right = torch.searchsorted(centres, log_std).clamp(1, GROUPS - 1)
        low = centres.gather(1, right - 1)
        high = centres.gather(1, right)
        weight = ((log_std - low) / (high - low).clamp(min=1e-6)).clamp(0, 1)
        multiple = quantiles.gather(1, right - 1).lerp(quantiles.gather(1, right), weight)
        index = std.flatten(1).log().sub_(centres[:, :1]).div_(spacing).round_().nan_to_num_()
        return multiple.gather(1, index.clamp_(0, _LOOKUP_POINTS - 1).long()).reshape(std.shape)

    def deviations(self, own: Tensor, sigma: Tensor) -> Tensor:
        """Set the spread of deviations from the mean, (N, R, C, *spatial), scale by scale."""
        gain = scale_weights(spatial_shape(own[0]), self.at(sigma, self.scale_gain).T)
        spectrum = fourier.dct(own.flatten(1, 2)) * gain.movedim(-1, 0)[:, None]
        return fourier.dct(spectrum, inverse=True).reshape(own.shape)
