import tracekit
from tests.findings.support import codes, item, layer, loop


def many_faults(trace):
    with trace.data():
        trace.wait(5000)
    layer(trace, "\x1b[31m{peer}_0", 4000, kernel="ampere_sgemm_128x64_nn")
    trace.kernel("ncclDevKernel_AllReduce", 3000)
    item(trace)
    layer(trace, "Head_0", 10, host_us=1000)


def test_a_healthy_program_is_told_so(tmp_path):
    summary = loop(lambda trace: layer(trace, "Net_0", 1000)).load(tmp_path).summary()
    assert summary.to_text().splitlines()[-1].startswith("No findings:")
    assert "**No findings:**" in summary.to_markdown()


def test_the_three_costliest_are_shown_and_the_rest_named(tmp_path):
    summary = loop(many_faults).load(tmp_path).summary()
    order = ["input_bound", "exposed_communication", "float32_matmul", "host_sync"]
    assert codes(summary.to_dict()) == order
    text = summary.to_text()
    closing = text[text.index("input_bound:") :].splitlines()
    assert [line.split(":")[0] for line in closing if line[0] != " "][:3] == order[:3]
    assert "host_sync 1.0" in closing[-1]
    assert len(closing) <= 13
    assert max(map(len, closing)) <= 100
    assert "\x1b" not in text


def test_a_finding_that_ranks_share_is_shown_once(tmp_path):
    for rank in range(3):
        trace = loop(lambda t, us=1000 + rank: layer(t, "Net_0", us, kernel="ampere_sgemm_32x32"))
        trace.header["distributedInfo"] = {"rank": rank, "world_size": 3}
        trace.write(tmp_path / f"{rank}.json")
    summary = tracekit.load(tmp_path).summary()
    assert summary.to_text().count("Float32 matmuls") == 1
    assert "float32_matmul (ranks 0-2, worst 2)" in summary.to_text()
