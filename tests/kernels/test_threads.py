import threading

import pytest

from kinhash.kernels.threads import each


@pytest.fixture(autouse=True)
def four_threads(monkeypatch):
    monkeypatch.setenv("KINHASH_THREADS", "4")


def test_tasks_that_share_out_tasks_keep_their_order():
    found = each(lambda row: each(lambda column: (row, column), range(30)), range(30))
    assert found == [[(row, column) for column in range(30)] for row in range(30)]


def test_every_thread_works_at_once_and_no_more():
    together = threading.Barrier(4, timeout=60)

    def work(_):
        together.wait()
        return threading.get_ident()

    for _ in range(20):
        assert len(set(each(work, range(8)))) == 4


def test_the_error_is_the_first_tasks_even_if_a_later_one_fails_sooner():
    failed = threading.Event()

    def work(task):
        if task == 0:
            assert failed.wait(60)
        failed.set()
        raise ValueError(task)

    with pytest.raises(ValueError, match="0"):
        each(work, range(2))
