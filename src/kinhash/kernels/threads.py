"""The one thread pool, which runs kernels over blocks."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

from kinhash.errors import KinhashError

T = TypeVar("T")
R = TypeVar("R")


def thread_count() -> int:
    """`KINHASH_THREADS`, or else the number of cores that this process may use."""
    if wanted := os.environ.get("KINHASH_THREADS"):
        if not wanted.isdecimal() or int(wanted) < 1:
            raise KinhashError(f'KINHASH_THREADS is "{wanted}"; set it to a whole number above 0')
        return int(wanted)
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@cache
def _helpers(count: int, process: int) -> tuple[ThreadPoolExecutor, threading.Semaphore]:
    """The shared threads, and how many are idle. A forked child inherits none, hence `process`."""
    return ThreadPoolExecutor(count, thread_name_prefix="kinhash"), threading.Semaphore(count)


def each(work: Callable[[T], R], tasks: Iterable[T], executor: Executor | None = None) -> list[R]:
    """Do every task, on the executor or else on this thread and any idle shared ones.

    Results keep their order, and the error raised is that of the first task to have one. Nobody
    waits for a busy thread, so tasks may call `each` themselves.
    """
    if executor is not None:
        return list(executor.map(work, tasks))
    waiting = deque(enumerate(tasks))
    if len(waiting) < 2 or (threads := thread_count()) == 1:
        return [work(task) for _, task in waiting]
    pool, idle = _helpers(threads - 1, os.getpid())
    results: list[Any] = [None] * len(waiting)
    errors: dict[int, Exception] = {}

    def do_one() -> bool:
        try:
            at, task = waiting.popleft()
        except IndexError:
            return False
        try:
            results[at] = work(task)
        except Exception as error:
            errors[at] = error
            waiting.clear()
        return True

    def help_out() -> None:
        try:
            while do_one():
                pass
        finally:
            idle.release()

    helpers: list[Future[None]] = []
    try:
        while waiting:
            while len(waiting) > len(helpers) + 1 and idle.acquire(blocking=False):
                helpers.append(pool.submit(help_out))
            do_one()
    finally:
        waiting.clear()  # So that the helpers stop too after an interrupt.
    for helper in helpers:
        helper.result()
    if errors:
        raise errors[min(errors)]
    return results


def in_blocks(work: Callable[[int, int], R], count: int, size: int) -> list[R]:
    """Call `work(start, stop)` over `range(count)` on the shared threads.

    The blocks follow from `size` alone, so sums over them do not depend on the number of threads.
    """
    return each(lambda start: work(start, min(start + size, count)), range(0, count, size))


class _Blas:
    lock = threading.Lock()
    holders = 0
    limit: Any = None


@cache
def _blas_libraries() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread: its own would fight the pool's, and change how sums round."""
    with _Blas.lock:
        if _Blas.holders == 0:
            _Blas.limit = _blas_libraries().limit(limits=1, user_api="blas")
        _Blas.holders += 1
    try:
        yield
    finally:
        with _Blas.lock:
            _Blas.holders -= 1
            if _Blas.holders == 0:
                _Blas.limit.restore_original_limits()
