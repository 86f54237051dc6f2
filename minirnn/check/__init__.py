"""Is this gradient right, and if not, what went wrong?"""

from minirnn.check.anomaly import detect_anomaly
from minirnn.check.diagnosis import Diagnosis, diagnose
from minirnn.check.gradient_check import assert_gradients, gradcheck
from minirnn.check.gradient_report import GradientReport, InputReport
from minirnn.check.mistakes import MISTAKES
from minirnn.check.proof import Proof, prove

__all__ = [
    "MISTAKES", "Diagnosis", "GradientReport", "InputReport", "Proof", "assert_gradients", "detect_anomaly",
    "diagnose", "gradcheck", "prove",
]  # fmt: skip
