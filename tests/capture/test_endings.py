"""However the program ends, what was completed is saved, and nothing is left behind."""

import os
import pty
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from tests.capture.scripts import DEFAULT_WINDOW, TRAINING, Recorded, record_script, write_script

# With these, glibc overwrites freed memory, so that a use after free crashes.
POISONED_MEMORY = {"MALLOC_PERTURB_": "165", "MALLOC_MMAP_THRESHOLD_": "16384"}


def interrupted_by(action):
    """A loop that does `action` deep inside a module in step 9, the third recorded one."""
    return f"""
    def interrupt(module, inputs):
        if step == 9:
            x.tan()
            {action}
    model.last.register_forward_pre_hook(interrupt)
    optimizer = Descent(model.parameters())
    for step in range(30):
        train_step(optimizer)
    """


def assert_partial(run, cause):
    assert run.steps() == [7, 8]
    assert (run.calls()["Net.first"], run.calls()["aten::tan"]) == (2, 0)
    assert "2 of 5 steps" in run.warnings["partial"]
    assert cause in run.warnings["partial"]
    assert "partial" in run.stdout


def start(folder, terminal=None):
    def set_up():
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # a shell's background job ignores it
        if terminal:
            os.close(os.open(terminal, os.O_RDWR))  # the first that a session opens is its own

    return subprocess.Popen(
        ["tracekit", "record", "-o", "run", "--export", "none", "script.py"],
        cwd=folder,
        env={**os.environ, **POISONED_MEMORY},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        preexec_fn=set_up,
    )


def finish(launcher, folder):
    stdout, stderr = launcher.communicate(timeout=200)
    return Recorded(folder / "run", launcher.returncode, stdout, stderr)


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_an_exception_keeps_its_traceback_and_status(tmp_path):
    body = interrupted_by("raise ValueError('bad batch')")
    run = record_script(tmp_path, body, status=1, env=POISONED_MEMORY)
    assert_partial(run, "ValueError")
    assert "in interrupt" in run.stderr
    assert "ValueError: bad batch" in run.stderr


@pytest.mark.parametrize("action", ["sys.exit(7)", "os._exit(7)"])
def test_an_exit_keeps_its_status(tmp_path, action):
    run = record_script(tmp_path, interrupted_by(action), status=7, env=POISONED_MEMORY)
    assert_partial(run, "ended")


@pytest.mark.parametrize("send", [os.kill, os.killpg])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_saves_the_completed_steps(tmp_path, number, send):
    write_script(tmp_path, interrupted_by("print(os.getpid(), flush=True); time.sleep(200)"))
    launcher = start(tmp_path)
    child = int(launcher.stdout.readline())
    send(launcher.pid, number)
    run = finish(launcher, tmp_path)
    assert run.status == 128 + number, run.stderr
    assert_partial(run, "KeyboardInterrupt" if number == signal.SIGINT else "SIGTERM")
    assert run.stderr.count("Traceback") == (number == signal.SIGINT)
    assert is_gone(child)


def test_ctrl_c_at_a_terminal_arrives_once_and_a_handler_decides_the_end(tmp_path):
    write_script(
        tmp_path,
        """
        received = []
        signal.signal(signal.SIGINT, lambda *_: received.append(step))
        assert open("/dev/tty").readline() == "typed\\n"
        """,
        interrupted_by("print(flush=True); [time.sleep(0.01) for _ in iter(received.__len__, 1)]"),
        "time.sleep(1); print('received', received)",
    )
    keyboard, terminal = pty.openpty()
    launcher = start(tmp_path, os.ttyname(terminal))
    os.write(keyboard, b"typed\n")
    launcher.stdout.readline()
    os.write(keyboard, b"\x03")
    run = finish(launcher, tmp_path)
    os.close(keyboard), os.close(terminal)
    assert (run.status, "received [9]" in run.stdout) == (0, True), run.stderr
    assert (run.steps(), run.warnings) == (DEFAULT_WINDOW, {})


def test_a_handler_that_sends_itself_the_signal_again_loses_nothing(tmp_path):
    handler = """
    def tidy_up(number, frame):
        signal.signal(number, signal.SIG_DFL)
        os.kill(os.getpid(), number)
    signal.signal(signal.SIGTERM, tidy_up)
    """
    body = handler + interrupted_by("signal.raise_signal(signal.SIGTERM)")
    assert_partial(record_script(tmp_path, body, status=143, env=POISONED_MEMORY), "SIGTERM")


def test_a_killed_program_leaves_no_run(tmp_path):
    body = interrupted_by("os.kill(os.getpid(), signal.SIGKILL)")
    run = record_script(tmp_path, body, status=137)
    assert "killed by SIGKILL, and nothing was recorded" in run.stderr
    assert not run.folder.exists()


def test_a_program_killed_in_a_later_cycle_keeps_the_earlier_and_is_partial(tmp_path):
    body = interrupted_by("os.kill(os.getpid(), signal.SIGKILL)")
    flags = ["--wait", 1, "--warmup", 1, "--active", 3, "--repeat", 2]
    run = record_script(tmp_path, body, *flags, status=137)
    assert run.steps() == [2, 3, 4]
    assert "3 of 6 steps" in run.warnings["partial"]


def test_the_program_does_not_outlive_a_killed_launcher(tmp_path):
    write_script(tmp_path, interrupted_by("print(os.getpid(), flush=True); time.sleep(200)"))
    launcher = start(tmp_path)
    launcher.stdout.readline()
    launcher.kill()
    assert finish(launcher, tmp_path).steps() == [7, 8]  # its output ends when the program does


def test_a_full_disk_leaves_nothing_that_looks_complete(tmp_path):
    def limit_files():
        resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, 20_000))

    environment = {"PYTHONDONTWRITEBYTECODE": "1"}
    run = record_script(tmp_path, TRAINING, status=1, preexec_fn=limit_files, env=environment)
    assert "disk is full" in run.stderr
    assert "Traceback" not in run.stderr
    assert not run.folder.exists()


def test_a_swallowed_exit_still_ends_the_program_and_its_daemons(tmp_path):
    body = """
    import subprocess
    subprocess.run("sleep 500 >/dev/null 2>&1 & echo $!", shell=True, start_new_session=True)
    optimizer = Descent(model.parameters())
    while True:
        try:
            train_step(optimizer)
        except BaseException:
            print("swallowed")
    """
    run = record_script(tmp_path, body)
    daemon, swallowed = run.stdout.splitlines()[:2]
    assert (run.steps(), swallowed) == (DEFAULT_WINDOW, "swallowed")
    assert is_gone(int(daemon))


def test_a_program_that_lingers_after_our_exit_is_terminated(tmp_path):
    impatient = (
        "from tracekit.capture.launcher import launch; launch._LINGER_SECONDS = 1; "
        "from tracekit_cli.app import main; main()"
    )
    body = """
    optimizer = Descent(model.parameters())
    try:
        while True:
            train_step(optimizer)
    except BaseException:
        print("cleaned up", flush=True)
    time.sleep(1000)
    """
    write_script(tmp_path, body)
    command = [sys.executable, "-c", impatient, "record", "-o", "run", "--export=none", "script.py"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=200)
    assert (done.returncode, Recorded(tmp_path / "run").steps()) == (0, DEFAULT_WINDOW)
    assert "cleaned up" in done.stdout
    assert "being terminated" in done.stderr


@pytest.mark.parametrize(
    ("starts_at", "steps"), [(3, [10, 11, 12, 13, 14]), (6, [13, 14, 15, 16, 17]), (9, [7, 8])]
)
def test_the_programs_own_profiler_gets_its_trace(tmp_path, starts_at, steps):
    body = f"""
    optimizer = Descent(model.parameters())
    for step in range(30):
        if step == {starts_at}:
            own = torch.profiler.profile(with_stack=True)
            own.start()
        train_step(optimizer)
        if step == {starts_at} + 3:
            own.stop()
            own.export_chrome_trace("own.json")
    """
    run = record_script(tmp_path, body, env=POISONED_MEMORY)
    own = (tmp_path / "own.json").read_text()
    assert own.count('"aten::relu"') == own.count('"nn.Module: Net_0"') == 4
    assert (run.steps(), run.calls()["Net"]) == (steps, len(steps))
    assert ("profiler of its own" in run.warnings.get("partial", "")) == (starts_at == 9)


def test_a_program_that_records_itself_is_left_to_it(tmp_path):
    (tmp_path / "script.py").write_text(
        "import tracekit\n"
        "record = tracekit.record\n"
        "import torch\n"
        "with record(output='own') as recording:\n"
        "    model = torch.nn.Linear(2, 2)\n"
        "    for _ in range(12):\n"
        "        model(torch.ones(2)).sum().backward()\n"
        "        recording.step()\n"
    )
    run = finish(start(tmp_path), tmp_path)
    assert Recorded(tmp_path / "own").steps() == DEFAULT_WINDOW
    assert (run.status, run.folder.exists()) == (1, False)
    assert "run it with python" in run.stderr


def test_a_short_program_is_told_flags_that_then_work(tmp_path):
    body = """
    optimizer = Descent(model.parameters())
    for batch in range(16):
        model(x).sum().backward()
        if batch % 4 == 3:
            optimizer.step()
    """
    run = record_script(tmp_path, body, status=1)
    for expected in ("after 4 steps", "needs 12", "--step-on backward (16 seen)", "--whole"):
        assert expected in run.stderr
    assert not run.folder.exists()
    flags = run.stderr.partition("try ")[2].partition(",")[0].split()
    assert record_script(tmp_path, body, *flags).steps() == [2, 3]


def test_a_program_with_no_steps_is_pointed_to_whole(tmp_path):
    run = record_script(tmp_path, "x.cos()", status=1)
    assert "after 0 steps" in run.stderr
    assert "--whole" in run.stderr
