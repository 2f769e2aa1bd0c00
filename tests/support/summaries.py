"""Reads the JSON of a summary, and holds it to the sums that it promises."""

PARTS = ("forward", "recompute", "backward", "accumulate")


def modules_of(rank):
    return {module["path"]: module for module in rank["modules"]}


def own_times(rank, clock="device"):
    """Every self time above zero, by module and part."""
    return {
        (module["path"], part): module[part][f"self_{clock}_ns"]
        for module in rank["modules"]
        for part in PARTS
        if module[part][f"self_{clock}_ns"]
    }


def nonzero(times, clock="device"):
    return {name: time[f"{clock}_ns"] for name, time in times.items() if time[f"{clock}_ns"]}


def assert_sums(rank):
    device, phases = rank["device"], rank["phases"].values()
    total = device["total_ns"]
    assert device["kernel_ns"] + device["memcpy_ns"] + device["memset_ns"] == total
    assert sum(phase["device_ns"] for phase in phases) == total
    assert sum(own_times(rank).values()) + sum(nonzero(rank["unattributed"]).values()) == total
    assert sum(kernel["device_ns"] for kernel in rank["kernels"]) == device["kernel_ns"]
    assert device["exposed_comm_ns"] <= device["busy_ns"] <= total

    wall = sum(step["wall_ns"] for step in rank["steps"]) if rank["steps"] else rank["elapsed_ns"]
    assert sum(phase["cpu_ns"] for phase in phases) == wall
    for step in rank["steps"]:
        assert sum(nonzero(step["phases"], "cpu").values()) == step["wall_ns"]
        assert sum(nonzero(step["phases"]).values()) == step["device_ns"]

    children = {}
    for module in rank["modules"]:
        children.setdefault(module["parent"], []).append(module)
    for module in rank["modules"]:
        for part in PARTS:
            for field in ("cpu_ns", "device_ns"):
                inside = sum(child[part][field] for child in children.get(module["path"], []))
                assert module[part][field] == module[part][f"self_{field}"] + inside
