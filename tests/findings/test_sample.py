"""The walk through `samples/slow.py` in docs/findings.md, with the real command."""

import json

from tests.findings.support import codes, only
from tests.support.programs import SAMPLES, tracekit


def summary(folder, *flags):
    recorded = tracekit("record", "-o", folder, "--wait", 1, SAMPLES / "slow.py", *flags)
    assert recorded.returncode == 0, recorded.stderr
    return json.loads(tracekit("summary", folder, "--format", "json").stdout)


def test_following_the_advice_removes_the_findings(tmp_path):
    slow = summary(tmp_path / "slow")
    assert only(slow, "module_outlier")["module"] == "Classifier.blocks.2"
    assert "fused=True" in only(slow, "unfused_optimizer")["advice"]
    mended = summary(tmp_path / "mended", "--no-histogram", "--fused")
    assert not {"module_outlier", "unfused_optimizer"} & set(codes(mended))
