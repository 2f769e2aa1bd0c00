"""A pool of fresh interpreters.

The standard pool either forks, which can hang a process where torch's threads run, or runs the
caller's script again in each worker; and one worker's death fails all of its work.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import subprocess
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, cast

_START = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class LocalProcesses(ThreadPoolExecutor):
    """Each thread feeds one process. A call whose process dies raises ChildProcessError."""

    def __init__(self, jobs: int) -> None:
        super().__init__(jobs)
        self._workers: dict[int, subprocess.Popen[bytes]] = {}
        self._starting = threading.Lock()
        self._stopped = False

    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        return super().submit(self._call, pickle.dumps((fn, args, kwargs)))

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Unfinished calls are abandoned, so that Ctrl-C or an error takes effect at once."""
        super().shutdown(wait=False, cancel_futures=True)
        with self._starting:
            self._stopped = True
            for worker in self._workers.values():
                worker.kill()
        super().shutdown(wait=True)
        while self._workers:
            _end(self._workers.popitem()[1])

    def _call(self, request: bytes) -> Any:
        worker = self._worker()
        requests, replies = cast(IO[bytes], worker.stdin), cast(IO[bytes], worker.stdout)
        try:
            requests.write(request)
            requests.flush()
            error, result = pickle.load(replies)
        except (OSError, EOFError, pickle.UnpicklingError):
            with self._starting:
                _end(self._workers.pop(threading.get_ident()))
            raise ChildProcessError(f"A worker ended with status {worker.returncode}.") from None
        if error:
            raise RuntimeError(f"In a worker process:\n{error}")
        return result

    def _worker(self) -> subprocess.Popen[bytes]:
        with self._starting:
            if self._stopped:
                raise ChildProcessError("The pool was shut down.")
            if threading.get_ident() not in self._workers:
                self._workers[threading.get_ident()] = subprocess.Popen(
                    [sys.executable, "-c", _START, *map(str, sys.path)],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
                    start_new_session=True,  # Ctrl-C is the parent's to handle
                )
            return self._workers[threading.get_ident()]


def _end(worker: subprocess.Popen[bytes]) -> None:
    worker.kill()
    with contextlib.suppress(BrokenPipeError), worker:
        pass  # leaving the block closes the pipes and waits


def serve() -> None:
    """Answers calls until the parent closes the pipe."""
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    with contextlib.suppress(EOFError, BrokenPipeError), ThreadPoolExecutor(1) as runner:
        while True:
            fn, args, kwargs = pickle.load(sys.stdin.buffer)
            call = runner.submit(fn, *args, **kwargs)
            if isinstance(error := call.exception(), MemoryError):
                return
            reply = (
                ("".join(traceback.format_exception(error)), None) if error else ("", call.result())
            )
            pickle.dump(reply, replies, pickle.HIGHEST_PROTOCOL)
            replies.flush()
