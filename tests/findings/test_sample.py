"""The walk through `samples/slow.py` in docs/findings.md, with the real command."""

import json

from tests.findings.support import codes, only
from tests.support.programs import SAMPLES, tracekit


def summary(folder, *flags):
    recorded = tracekit("record", "-o", folder, "--wait", 1, SAMPLES / "slow.py", *flags)
    assert recorded.returncode == 0, recorded.stderr
    return json.loads(tracekit("summary", folder, "--format", "json").stdout)


def test_each_remedy_removes_its_own_finding(tmp_path):
    fused = summary(tmp_path / "fused", "--workers", 2, "--fused")
    assert only(fused, "module_outlier")["module"] == "Classifier.blocks.2"
    assert "unfused_optimizer" not in codes(fused)
    unhooked = summary(tmp_path / "unhooked", "--workers", 2, "--no-histogram")
    assert "fused=True" in only(unhooked, "unfused_optimizer")["advice"]
    assert "module_outlier" not in codes(unhooked)
