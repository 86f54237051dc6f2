"""Running groups of rows side by side, on as many threads as NumPy's BLAS is allowed.

Each thread makes its own large products, so meanwhile the BLAS is held to one thread. So the total never
exceeds what the user set, with OMP_NUM_THREADS or with threadpoolctl.
"""

import functools
import os
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, wait
from typing import Any

import numpy as np
import threadpoolctl


class _Workers:
    """Threads that wait for work. Unlike concurrent.futures' pool, they still take it once the main thread has ended."""

    def __init__(self) -> None:
        self.inboxes: list[queue.SimpleQueue[tuple[Callable[[], None], Future[None]]]] = []
        self.turn = threading.Lock()  # two callers at once would be twice the threads
        self.allowed: list[int] = []  # the BLAS libraries' own settings, while they are held to one thread

    def submit(self, k: int, work: Callable[[], None]) -> Future[None]:
        """Give `work` to thread k."""
        while len(self.inboxes) <= k:
            inbox: Any = queue.SimpleQueue()
            threading.Thread(target=_serve, args=[inbox], name="minirnn", daemon=True).start()
            self.inboxes.append(inbox)
        result: Future[None] = Future()
        self.inboxes[k].put((work, result))
        return result


def _serve(inbox: Any) -> None:
    while True:
        work, result = inbox.get()
        try:
            result.set_result(work())
        except BaseException as error:
            result.set_exception(error)
        del work, result  # or their arrays would stay until the next job


_workers = _Workers()


@functools.cache
def _libraries() -> list[Any]:
    return list(threadpoolctl.ThreadpoolController().select(user_api="blas").lib_controllers)


def count() -> int:
    """How many threads may be used. A BLAS that can't be held to one thread is left to use them itself."""
    with _workers.turn:
        return min((library.num_threads for library in _libraries()), default=1)


def run(jobs: Sequence[Iterator[None]]) -> None:
    """Run each job to its end. A job yields every so often, which is when Ctrl-C can stop it."""
    if len(jobs) == 1:
        for _ in jobs[0]:
            pass
        return
    workers, stop, futures = _workers, threading.Event(), []
    with workers.turn:
        workers.allowed = [library.num_threads for library in _libraries()]
        threads = min([len(jobs), *workers.allowed])
        try:
            for library in _libraries():
                library.set_num_threads(1)
                if library.num_threads != 1:  # another thread has set a limit, and until it is done only it may
                    threads = 1
            for k in range(1, threads):
                futures.append(workers.submit(k - 1, functools.partial(_finish, jobs[k::threads], stop, np.geterr())))
            _finish(jobs[::threads], stop, np.geterr())
            for future in futures:
                future.result()
        finally:
            stop.set()
            try:
                wait(futures)
            finally:
                _give_threads_back()


def _finish(jobs: Sequence[Iterator[None]], stop: threading.Event, errors: Any) -> None:
    with np.errstate(**errors):  # the caller's settings, since each thread has its own
        for job in jobs:
            for _ in job:
                if stop.is_set():
                    return


def _give_threads_back() -> None:
    for library, threads in zip(_libraries(), _workers.allowed, strict=False):
        library.set_num_threads(threads)
        if hasattr(library, "clear_controlling_thread"):  # or no other thread could set a limit again
            library.clear_controlling_thread()
    _workers.allowed = []


def _after_fork() -> None:
    """A child has none of its parent's threads, and would wait for them for ever."""
    global _workers
    if _workers.allowed:
        _give_threads_back()
    _workers = _Workers()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
