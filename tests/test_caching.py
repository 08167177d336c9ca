"""Cached properties under threads."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from threading import Barrier

from kinhash.caching import cached_property


@dataclass(frozen=True)
class Meeting:
    barrier: Barrier

    @cached_property
    def minutes(self):
        self.barrier.wait(timeout=10)  # It breaks unless two threads are in here at once.
        return []


def read_at_once(*meetings):
    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(lambda meeting: meeting.minutes, meetings))


def test_one_instance_does_not_wait_for_another():
    barrier = Barrier(2)
    one, other = read_at_once(Meeting(barrier), Meeting(barrier))
    assert one is not other


def test_threads_that_race_get_the_same_value_and_it_stays():
    meeting = Meeting(Barrier(2))
    one, other = read_at_once(meeting, meeting)
    assert one is other is meeting.minutes
