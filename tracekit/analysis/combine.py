"""Puts the ranks' results together."""

from tracekit.analysis.results import RankResult, Results


def combine(ranks: list[RankResult]) -> Results:
    ranks = sorted(ranks, key=lambda result: result.summary.rank)
    warnings = [warning for result in ranks for warning in result.warnings]
    findings = [finding for result in ranks for finding in result.findings]
    findings.sort(key=lambda finding: -(finding.cost_ns or 0))
    return Results(ranks, list(dict.fromkeys(warnings)), findings)
