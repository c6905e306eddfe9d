import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from relcascade.config.stages import Training
from relcascade.errors import UserError
from relcascade.models.batching import batches, choose_device, training_batches


@given(st.lists(st.integers(1, 300)), st.integers(1, 1000))
def test_batches_cover_each_row_once_longest_first_within_the_budget(lengths, budget):
    lengths = np.array(lengths, dtype=int)
    cut = list(batches(lengths, budget))
    rows = [row for batch in cut for row in batch]
    assert sorted(rows) == list(range(len(lengths)))
    assert list(lengths[rows]) == sorted(lengths, reverse=True)
    assert all(len(batch) == 1 or len(batch) * lengths[batch].max() <= budget for batch in cut)


def test_each_training_epoch_takes_every_row_once_with_little_padding():
    lengths = np.random.default_rng(0).integers(10, 100, 1000)
    plan = training_batches(lengths, np.arange(1000), Training(epochs=2.5, batch_size=10))
    assert len(plan) == 250
    assert sorted(np.concatenate(plan[100:200])) == list(range(1000))
    assert sum(lengths[batch].max() * 10 for batch in plan[:100]) < 1.1 * lengths.sum()


@pytest.mark.parametrize(
    ("needs_gpu", "assigned", "visible", "device"),
    [(True, ["3"], 4, "cuda:3"), (True, ["3"], 1, "cuda:0"), (True, [], 2, "cuda:0"), (False, ["0"], 2, "cpu")],
)
def test_a_task_takes_the_gpu_that_spark_assigned(needs_gpu, assigned, visible, device):
    assert choose_device("s", needs_gpu, assigned, visible) == device


def test_a_gpu_stage_without_a_gpu_fails_instead_of_crawling():
    with pytest.raises(UserError, match="torch finds none"):
        choose_device("s", True, ["0"], 0)
