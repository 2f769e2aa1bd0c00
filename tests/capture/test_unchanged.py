"""A recorded program computes, compiles and saves exactly what it would have."""

import json
import re
import subprocess
import sys

import pytest

from tests.capture.scripts import (
    DEFAULT_WINDOW,
    Recorded,
    assert_properly_nested,
    record_command,
    write_script,
)

PUBLIC_API_ONLY = {"TRACEKIT_PUBLIC_TORCH_API": "1"}


def run_plainly(folder, *arguments):
    done = subprocess.run(
        [sys.executable, "script.py", *arguments], cwd=folder, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()[0], done.stderr


def warnings_in(stderr):
    return [line for line in stderr.splitlines() if not line.startswith("tracekit: ")]


RANDOM_TRAINING = """
import copy, hashlib, io, pickle, random
from torch.utils.checkpoint import checkpoint

def scripted(x):
    with torch.autograd.profiler.record_function("scripted"):
        return x * 2

random.seed(0)
model = nn.Sequential(nn.Dropout(0.3), nn.BatchNorm1d(4), model)
optimizer = torch.optim.AdamW(model.parameters())
loader = torch.utils.data.DataLoader(torch.randn(32, 4), batch_size=2, shuffle=True)
digest = hashlib.sha256()
for step, batch in enumerate(loader):
    loss = checkpoint(model, batch, use_reentrant=False).square().mean() * random.random()
    optimizer.zero_grad()
    loss.backward()
    for tensor in (loss, *(parameter.grad for parameter in model.parameters())):
        digest.update(tensor.detach().numpy().tobytes())
    optimizer.step()
    if step == 8:
        saved = io.BytesIO()
        torch.save({"model": model, "optimizer": optimizer}, saved)
        assert b"tracekit" not in saved.getvalue() + pickle.dumps((model, optimizer))
        saved.seek(0)
        loaded = torch.load(saved, weights_only=False)
        model.load_state_dict(copy.deepcopy(loaded["model"]).state_dict())
        optimizer.load_state_dict(loaded["optimizer"].state_dict())
        digest.update(repr(torch.fx.symbolic_trace(model[2]).code).encode())
        digest.update(torch.jit.script(scripted)(x).numpy().tobytes())
        digest.update(torch.jit.script(model[2])(x).detach().numpy().tobytes())
print(digest.hexdigest())
"""


def test_losses_and_gradients_are_bit_identical_with_and_without_private_api(tmp_path):
    write_script(tmp_path, RANDOM_TRAINING)
    digest, _ = run_plainly(tmp_path)
    flags = ("--keep-running", "--shapes", "--memory", "--stack", "script.py")
    runs = [
        record_command(tmp_path, *flags),
        record_command(tmp_path, *flags, output="public", env=PUBLIC_API_ONLY),
    ]
    for run in runs:
        assert run.stdout.splitlines()[:1] == [digest], run.stderr
        assert run.steps() == DEFAULT_WINDOW
        first = run.modules()["Sequential.2.first"]
        assert min(first[part]["cpu_ns"] for part in ("forward", "recompute", "backward")) > 0
        assert [loader["batch_size"] for loader in run.meta()["loaders"]] == [2]
    # Read as text: torch 2.9 leaves the quotes in a Python call's name unescaped.
    texts = [(run.folder / "ranks/0/cycle-0.json").read_text() for run in runs]
    category = re.compile(r'"cat":\s*"(\w+)",\s*"name":\s*"tracekit::module')
    categories = [set(category.findall(text)) for text in texts]
    assert categories == [{"cpu_op"}, {"user_annotation"}]


COMPILED_TRAINING = """
import json
from torch._dynamo.utils import counters

def build(kind):
    class Stack(nn.Module):
        def __init__(self):
            super().__init__()
            self.blocks = nn.ModuleList(Net() for _ in range(2))

        def forward(self, x):
            with torch.profiler.record_function("blocks"):
                return self.blocks[0](x) + self.blocks[1](x)

    Stack.__name__ = kind
    return Stack()

def compiled(target, **options):
    return torch.compile(target, backend="aot_eager", **options)

whole = compiled(build("Whole"), fullgraph=True)
in_place, by_block, in_function = build("InPlace"), build("ByBlock"), build("InFunction")
in_place.compile(backend="aot_eager")
for index, block in enumerate(by_block.blocks):
    by_block.blocks[index] = compiled(block)
builtin = compiled(nn.Linear(4, 1))
models = [whole, in_place, by_block, in_function, builtin]
optimizer = torch.optim.SGD([p for each in models for p in each.parameters()], lr=0.01)

@compiled
def update(loss):
    (loss + in_function(x).sum()).backward()
    optimizer.step()
    optimizer.zero_grad()

def train(steps, after_step=lambda: None):
    for _ in range(steps):
        update(sum(each(x).sum() for each in (whole, in_place, by_block, builtin)))
        after_step()

train(2)
if sys.argv[1:] == ["api"]:
    import tracekit
    with tracekit.record(output="api") as recording:
        train(12, recording.step)
else:
    train(12)
train(8)
graphs, breaks = counters["stats"]["unique_graphs"], sum(counters["graph_break"].values())
print(json.dumps([graphs, breaks, counters["frames"]["total"], builtin.weight.tolist()]))
"""


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    folder = tmp_path_factory.mktemp("compiled")
    write_script(folder, COMPILED_TRAINING)
    counts, stderr = run_plainly(folder)
    assert json.loads(counts)[0] >= 3
    return folder, counts, len(warnings_in(stderr))


def assert_compiled_modules(run):
    assert not [path for path in run.modules() if "Graph" in path]
    for path in ("Whole", "InPlace", "ByBlock.blocks.0", "ByBlock.blocks.1", "Linear"):
        module = run.modules()[path]
        assert (module["calls"], module["compiled"]) == (5, True), path
        assert module["backward"]["cpu_ns"] > 0


def test_compiled_code_is_not_recompiled_or_broken(compiled):
    folder, counts, warnings = compiled
    run = record_command(folder, "--keep-running", "script.py")
    assert run.stdout.splitlines()[:1] == [counts], run.stderr
    assert len(warnings_in(run.stderr)) == warnings, run.stderr
    assert_properly_nested(run.events())
    assert_compiled_modules(run)


def test_the_api_leaves_compiled_code_alone_before_and_after(compiled):
    folder, counts, warnings = compiled
    printed, stderr = run_plainly(folder, "api")
    assert (printed, len(warnings_in(stderr))) == (counts, warnings), stderr
    assert_compiled_modules(Recorded(folder / "api"))


def test_inference_through_a_compiled_function_steps_on_its_calls_after_recompiling(tmp_path):
    body = """
    @torch.compile(backend="eager", fullgraph=True)
    def predict(x):
        return model(x).sin()

    for step in range(150):
        time.sleep(0.005)
        predict(x if step < 7 else x[0])
    """
    write_script(tmp_path, body)
    run = record_command(tmp_path, "--wait", "auto", "--keep-running", "script.py")
    assert (run.meta()["step_source"], run.calls()["aten::sin"]) == ("function:predict", 5)
    assert not [path for path in run.modules() if "Graph" in path]
    assert run.steps()[0] >= 7 + 1 + 8 + 2  # the recompilation, two steady runs, and the warmup


def test_compiled_code_is_recorded_without_private_api(compiled):
    folder, counts, _ = compiled
    run = record_command(
        folder, "--keep-running", "script.py", output="public", env=PUBLIC_API_ONLY
    )
    assert json.loads(run.stdout.splitlines()[0])[-1] == json.loads(counts)[-1], run.stderr
    assert_compiled_modules(run)
