from itertools import islice

import numpy as np
import pytest
from helpers import flat, rows_of

from skds import ProcessingError, Stream


def records():
    return ({"row": i} for i in range(10))


def test_every_pass_has_each_record_once_in_a_fresh_seeded_order():
    batches = rows_of(islice(Stream(records, 4, buffer=3, rng=0), 9))
    passes = [flat(batches[i : i + 3]) for i in (0, 3, 6)]
    assert all(sorted(rows) == list(range(10)) for rows in passes)
    assert len(set(map(tuple, passes))) == 3
    assert rows_of(Stream(records, 4, buffer=3, rng=0, passes=3)) == batches


def test_the_transform_knows_the_mode_and_yields_any_number():
    def copies(number, training):
        yield from [{"row": number}] * (number if training else 1)

    assert sorted(flat(rows_of(Stream(range(3), 2, transform=copies, passes=1)))) == [1, 2, 2]
    assert rows_of(Stream(range(3), 2, transform=copies, training=False)) == [[0, 1], [2]]


def test_an_iterator_allows_one_pass_and_a_dataset_loses_none_of_it():
    stream = Stream(records(), 4, training=False)
    assert flat(rows_of(stream.dataset())) == list(range(10))
    with pytest.raises(RuntimeError, match="used up"):
        list(stream)
    with pytest.raises(RuntimeError, match="used up"):
        list(Stream(records(), 4))


def test_an_empty_source_does_not_spin():
    with pytest.raises(ValueError, match="no batch"):
        list(Stream([], 4))


def test_a_reused_buffer_and_growing_text_come_out_right():
    def reader():
        buffer = np.zeros(1)
        for i in range(4):
            buffer[0] = i
            yield buffer, "a" * i

    batches = list(Stream(reader, 2, training=False))
    assert flat(rows_of(batches, 0)) == [[0], [1], [2], [3]]
    assert flat(rows_of(batches, 1)) == ["", "a", "aa", "aaa"]


def test_bad_records_are_named():
    with pytest.raises(ProcessingError, match="record 1"):
        list(Stream([1, 0], 2, transform=lambda n, training: {"x": 1 / n}, training=False))
    with pytest.raises(ValueError, match="'b'"):
        list(Stream([{"a": 1}, {"a": 1, "b": 2}], 2, training=False))
