"""What makes error bars hold: calibration, and the check that a model applies."""

from dawnsi.uncertainty.applicability import Applicability
from dawnsi.uncertainty.calibrate import calibrate, calibration_steps
from dawnsi.uncertainty.calibration import Calibration, check_level
from dawnsi.uncertainty.verdict import Verdict

__all__ = [
    "Applicability",
    "Calibration",
    "Verdict",
    "calibrate",
    "calibration_steps",
    "check_level",
]
