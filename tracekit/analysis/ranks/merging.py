"""Says once what many ranks have to say."""

import re
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from tracekit.analysis.findings.communication import SLOW_RANK
from tracekit.analysis.ranks.rows import RankRow
from tracekit.analysis.results import Finding, RankResult
from tracekit.errors import TraceWarning
from tracekit.numbering import numbered
from tracekit.units import percent

_QUANTITY = re.compile(r"[0-9][0-9,.]*(?: (?:[nµm]?s|[KMGT]i?B|B)\b)?")


def merge_warnings(ranks: Mapping[int, RankResult]) -> list[TraceWarning]:
    """Warnings that differ only in their file and figures are one, in the lowest rank's words."""
    alike: dict[tuple[str, str], dict[int, TraceWarning]] = defaultdict(dict)
    for rank, result in ranks.items():
        for warning in result.warnings:
            gist = _QUANTITY.sub("", warning.message.replace(result.summary.conditions.source, ""))
            alike[warning.code, gist].setdefault(rank, warning)
    merged = []
    for warnings in alike.values():
        (first, warning), *_ = warnings.items()
        who = numbered("Rank", warnings)
        if len(set(warnings.values())) > 1:
            who += f", here rank {first}"
        merged.append(TraceWarning(warning.code, f"{who}: {warning.message}"))
    return merged


def merge_findings(
    ranks: Mapping[int, RankResult], rows: Sequence[RankRow], has_straggler: bool
) -> list[Finding]:
    """Findings of one code and module are one, with the figures of the rank that it costs most."""
    alike: dict[tuple[str, str | None, int], dict[int, Finding]] = defaultdict(dict)
    for row in rows:
        # More overlap would not help a rank whose communication is mostly waiting for a straggler.
        only_waits = has_straggler and 2 * (row.wait_ns or 0) > row.exposed_comm_ns
        seen: Counter[tuple[str, str | None]] = Counter()
        for finding in ranks[row.rank].findings:
            if only_waits and finding.code == "exposed_communication":
                continue
            key = finding.code, finding.module
            seen[key] += 1
            alike[(*key, seen[key])][row.rank] = _with_wait(finding, row)
    merged = []
    for findings in alike.values():
        rank, worst = max(findings.items(), key=lambda entry: entry[1].cost_ns or 0)
        merged.append(replace(worst, rank=rank, ranks=list(findings)))
    return merged


def _with_wait(finding: Finding, row: RankRow) -> Finding:
    if finding.code != "exposed_communication" or row.wait_ns is None:
        return finding
    share = percent(row.wait_ns / max(row.comm_ns, 1))
    wait = f" Waiting for the last rank to arrive is at least {share} of their time."
    return replace(
        finding, message=finding.message + wait, advice=finding.advice.removesuffix(SLOW_RANK)
    )
