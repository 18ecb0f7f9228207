"""The stages that run on another thread: their order, their bounds and their errors."""

import threading

import jax
import pytest

from beliefjax.compute.streams import prefetch, write_behind


def test_prefetch_keeps_a_bounded_lead_and_fails_in_order():
    made = []

    def items():
        for item in range(6):
            made.append(item)
            yield item
        raise KeyError

    coming = prefetch(items(), ahead=2)
    for expected in range(6):
        assert next(coming) == expected
        assert len(made) <= expected + 3
    with pytest.raises(KeyError):
        next(coming)


def test_write_behind_keeps_order_and_context_and_a_bounded_lag():
    written = []

    def consume(item):
        written.append((item, jax.enable_x64.value, threading.current_thread().name))

    with jax.enable_x64(False), write_behind(consume, behind=2) as put:
        for item in range(9):
            put(item)
            assert len(written) >= item - 1
    items, precisions, threads = zip(*written, strict=True)
    assert items == tuple(range(9))
    assert not any(precisions)
    assert threading.current_thread().name not in threads


def test_nothing_is_written_after_an_error():
    written, all_put = [], threading.Event()

    def consume(item):
        all_put.wait()
        written.append(1 / item)

    def write():
        with write_behind(consume, behind=3) as put:
            for item in (1, 0, 2):
                put(item)
            all_put.set()

    with pytest.raises(ZeroDivisionError):
        write()
    assert written == [1]
