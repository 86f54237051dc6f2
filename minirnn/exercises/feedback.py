"""Telling a learner why an answer failed, and on which of their lines. The solution's source is never read."""

from minirnn.check import MISTAKES, Diagnosis
from minirnn.check.debugger import DebugReport


def cause(diagnosis: Diagnosis) -> list[str]:
    """The mistake's name if it has one, and what `diagnose` saw."""
    if diagnosis.ok:
        return []
    if diagnosis.mistake is None:
        return diagnosis.evidence
    name = f"{diagnosis.mistake}: {MISTAKES[diagnosis.mistake].what}"
    return [name, *diagnosis.evidence, f"Hint: {diagnosis.hint}"]


def faulty_line(report: DebugReport) -> list[str]:
    """The likeliest finding alone. Once that is mended, the next check finds the next."""
    if report.verdict in ("right", "error", "unsure") or not report.findings:
        return []
    finding = report.findings[0]
    if finding.code is None:
        return [finding.message]
    return ["Backward first goes wrong here:", f"  at line {finding.line}: {finding.code}", finding.message]
