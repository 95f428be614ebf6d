"""The result of validation, and its text and JSON forms."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from pcp_priors.errors import InputError
from pcp_priors.table import PriorTable
from pcp_priors.validation.identifiability import Identifiability, compute_identifiability

MAX_FINDINGS_PER_CODE = 1000  # One further finding represents all the rest.
MAX_PRINTED_FINDINGS = 3  # Findings of one code that are printed in full.


@dataclass(frozen=True)
class Finding:
    """One error or warning, with its location in the sheet."""

    severity: str
    code: str
    message: str
    row: int | None = None  # as a spreadsheet numbers it
    column: str | None = None
    times: int = 1  # the number of findings that it represents

    @property
    def location(self) -> str:
        parts = f"row {self.row}" if self.row else "", f'"{self.column}"' if self.column else ""
        return " ".join(filter(None, parts))


@dataclass(frozen=True)
class Validation:
    """Every finding of a table, and its cells as far as they could be read."""

    findings: tuple[Finding, ...]
    cells: dict[str, dict[str, float | None]] | None = None
    draft: PriorTable | None = None  # the table, if its names are valid; cells may be empty and sums wrong
    rows: tuple[int, ...] = ()  # of the draft's concepts

    @property
    def valid(self) -> bool:
        return all(finding.severity != "error" for finding in self.findings)

    @property
    def table(self) -> PriorTable | None:
        return self.draft if self.valid else None

    @property
    def identifiability(self) -> Identifiability | None:
        return compute_identifiability(self.table) if self.table else None

    def require_table(self) -> PriorTable:
        """Return the table. Raises `InputError` with all findings if it is invalid."""
        if self.table is None:
            raise InputError(self.to_text())
        return self.table.mark_validated()

    def to_dict(self) -> dict[str, Any]:
        """Return the object that `validate --json` prints."""
        fields = "severity", "code", "message", "row", "column"
        findings = [{name: getattr(finding, name) for name in fields} for finding in self.findings]
        identifiability = self.identifiability
        return {
            "valid": self.valid,
            "findings": findings,
            "table": self.cells,
            "identifiability": identifiability.to_dict() if identifiability else None,
        }

    def to_text(self) -> str:
        """Return errors, then warnings: the first few of each code in full, and the rest summarized."""
        by_code: dict[str, list[Finding]] = {}
        for finding in sorted(self.findings, key=lambda finding: finding.severity):
            by_code.setdefault(finding.code, []).append(finding)
        max_count = MAX_PRINTED_FINDINGS if len(by_code) <= MAX_PRINTED_FINDINGS else 1
        return "\n".join(line for findings in by_code.values() for line in _iter_lines(findings, max_count))


def summarize_omitted(severity: str, code: str, name: str, total: int) -> list[Finding]:
    """Return the finding for those past `MAX_FINDINGS_PER_CODE`, or an empty list.

    Args:
        severity: "error" or "warning".
        code: The code of the findings.
        name: The table's name in messages.
        total: The number of findings, including those that are listed.
    """
    omitted_count = total - MAX_FINDINGS_PER_CODE
    return (
        [Finding(severity, code, f"{name}: {omitted_count:,} more of these.", times=omitted_count)]
        if omitted_count > 0
        else []
    )


def _iter_lines(findings: list[Finding], max_count: int) -> Iterator[str]:
    if len(findings) == max_count + 1:
        max_count += 1  # A summary of one finding would save no line.
    for finding in findings[:max_count]:
        yield f"{finding.severity} [{finding.code}] {finding.message}"
    if omitted := findings[max_count:]:
        total = sum(finding.times for finding in omitted)
        locations = [finding.location for finding in omitted[:6] if finding.location]
        if 0 < len(locations) < total:
            locations.append("...")
        yield f"  and {total:,} more like this" + (f": {', '.join(locations)}" if locations else ".")
