"""What makes error bars hold: conformal tables, and the checks that a method applies."""

from dawnsi.calibration.checks import Limits, Verdict
from dawnsi.calibration.statistics import Statistics
from dawnsi.calibration.tables import Calibration, check_level
from dawnsi.calibration.widening import Widening

__all__ = ["Calibration", "Limits", "Statistics", "Verdict", "Widening", "check_level"]
