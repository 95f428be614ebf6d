import pytest

from pcp_train.classifiers import vip


@pytest.fixture(autouse=True)
def short_vip_training(monkeypatch):
    monkeypatch.setattr(vip, "TRAINING_STEPS", 60)
