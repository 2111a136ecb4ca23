"""The log for TensorBoard."""

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import boldsam


def train(**settings):
    return boldsam.train(quiet=True, **{"width": 32, "epochs": 4, "train_size": 128} | settings)


def test_tensorboard_reads_each_epoch_once():
    train(tensorboard=True, out="run", epochs=1)
    run = train(tensorboard=True, out="run", overwrite=True)
    log = EventAccumulator("run/tensorboard").Reload()
    for tag in ("train/loss", "validation/accuracy", "flips"):
        expected = [epoch[tag.replace("/", "_")] for epoch in run.history]
        assert [event.step for event in log.Scalars(tag)] == [1, 2, 3, 4]
        assert [event.value for event in log.Scalars(tag)] == pytest.approx(expected)
    assert [e.value for e in log.Scalars("test/nll")] == pytest.approx([run.result["nll"]])
