"""How every benchmark reports a figure."""


def report(what: str, value: float, *, at_least: float = 0, at_most: float = 0) -> None:
    """Print a figure beside its target. A miss is shown, not raised: machines are noisy."""
    met = value >= at_least if at_least else value <= at_most
    target = f">= {at_least:g}" if at_least else f"<= {at_most:g}"
    print(f"{what:<72}{value:>9.3g}  {target:<8} {'met' if met else 'MISSED'}", flush=True)
