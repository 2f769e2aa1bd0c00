"""The lines that close a summary: the few findings that matter, and why the device idled."""

from tracekit.analysis.results import Finding, RankSummary, Results
from tracekit.render.document import Line, Section, Styled, line
from tracekit.render.folding import number_ranges
from tracekit.units import duration

_MOST_FINDINGS = 3
_MOST_MODULES = 2
_WORTH_SHOWING = 0.05  # of the step for idle time, and of idle time for a cause or a module
_INCOMPLETE = ("missing_kernels", "truncated", "unsupported_activity")
_CAUSES = {
    "host": "host busy",
    "data": "data",
    "sync": "sync",
    "allocator": "allocator",
    "stream_wait": "stream wait",
    "launch_latency": "launch latency",
}


def finding_lines(results: Results) -> Section:
    """A finding that several ranks share is shown once, as its costliest rank has it."""
    if not results.findings:
        if any(warning.code in _INCOMPLETE for warning in results.warnings):
            return [
                line(Styled("No findings,", "bold"), " but the trace is too incomplete to be sure.")
            ]
        verdict = " no known cause of slowness takes a noticeable share of the time."
        return [line(Styled("No findings:", "bold green"), verdict)]
    alike = _across_ranks(results.findings)
    lines = []
    for findings in alike[:_MOST_FINDINGS]:
        lines += _lines(findings, several_ranks=len(results.ranks) > 1)
    if rest := [findings[0] for findings in alike[_MOST_FINDINGS:]]:
        listed = ", ".join(f"{each.code} {duration(each.cost_ns)}" for each in rest)
        lines.append(line(Styled(f"Also, in --format json or html: {listed}.", "dim"), hang=2))
    return lines


def idle_text(summary: RankSummary) -> str | None:
    """`host busy 3.10 ms, data 1.20 ms; most in GPT.head 900 µs`, or None if there is little."""
    idle, total = summary.idle, summary.device.idle_ns
    if not idle or not total or total < _WORTH_SHOWING * summary.elapsed_ns:
        return None

    def listed(times: list[tuple[str, int]]) -> str:
        return ", ".join(
            f"{name} {duration(time / summary.step_count)}"
            for name, time in sorted(times, key=lambda pair: -pair[1])
            if time >= _WORTH_SHOWING * total
        )

    causes = listed([(_CAUSES[cause], time) for cause, time in idle.causes.items()])
    modules = listed([(m.path, m.idle_ns) for m in idle.modules if m.path][:_MOST_MODULES])
    return f"{causes}; host in {modules}" if modules else causes


def _across_ranks(findings: list[Finding]) -> list[list[Finding]]:
    """Keeps their order. Two findings of one rank are never the same one."""
    groups: dict[tuple[str, str | None, int], list[Finding]] = {}
    seen: dict[tuple[str, str | None, int | None], int] = {}
    for finding in findings:
        key = finding.code, finding.module
        nth = seen[(*key, finding.rank)] = seen.get((*key, finding.rank), 0) + 1
        groups.setdefault((*key, nth), []).append(finding)
    return list(groups.values())


def _lines(findings: list[Finding], *, several_ranks: bool) -> list[Line]:
    first, ranks = findings[0], [each.rank for each in findings if each.rank is not None]
    where = ""
    if several_ranks and ranks:
        spelt = number_ranges(ranks)
        where = (
            f"rank{'s' * (len(ranks) > 1)} {spelt}" if len(spelt) < 20 else f"{len(ranks)} ranks"
        )
        where = f" ({where}{f', worst {first.rank}' * (len(ranks) > 1)})"
    return [
        line(Styled(first.code, "bold yellow"), f"{where}: {first.message}", hang=2),
        line(Styled("→", "bold"), f" {first.advice}", indent=2, hang=2),
    ]
