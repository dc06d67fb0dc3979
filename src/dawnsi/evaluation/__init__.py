"""Scores, diagnostics of uncertainty, figures and the report. Arrays are (N, C, *spatial)."""

from dawnsi.evaluation.diagnostics import LEVELS, Diagnostics
from dawnsi.evaluation.metrics import Reference, psnr, ssim
from dawnsi.evaluation.report import Case, Evaluation

__all__ = ["LEVELS", "Case", "Diagnostics", "Evaluation", "Reference", "psnr", "ssim"]
