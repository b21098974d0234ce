"""A learned cost model, written by `fusetune export`."""

from pathlib import Path

from fusetune.cost_models.learned import LearnedModel


def load() -> LearnedModel:
    return LearnedModel.load(Path(__file__).with_name("model.json"))
