"""What makes error bars hold: calibration, and the check that a model applies."""

from dawnsi.uncertainty.applicability import Widening, check
from dawnsi.uncertainty.calibrate import calibrate, calibration_steps
from dawnsi.uncertainty.calibration import Calibration, check_level
from dawnsi.uncertainty.verdict import Judge, Verdict

__all__ = [
    "Calibration",
    "Judge",
    "Verdict",
    "Widening",
    "calibrate",
    "calibration_steps",
    "check",
    "check_level",
]
