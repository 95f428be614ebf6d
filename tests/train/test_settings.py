import pickle

import pytest

from pcp_priors import InputError
from pcp_train import Settings, choose_settings
from pcp_train.classifiers.base import LabelPredictor
from pcp_train.methods.base import ConceptPredictor
from pcp_train.settings import CLASSIFIERS, METHODS


def test_choices_override_the_preset_and_the_preset_the_defaults():
    settings = choose_settings("wbcatt", method="paper", crop=1.0, backbone=None)
    assert (settings.crop, settings.backbone, settings.entropy_weight) == (1.0, "resnet34", 0.03)
    assert (settings.epochs, settings.learning_rate, settings.kl_weight) == (200, 5e-4, 0.3)


def test_the_papers_backbone_applies_to_its_method_only():
    assert choose_settings(finetune=True).method == "paper"
    assert choose_settings("ph2", method="paper").backbone == "resnet101"
    assert choose_settings("ph2", method="black-box").backbone == "resnet34"


def test_the_constructor_applies_the_preset():
    assert Settings(preset="WBCatt") == choose_settings("wbcatt")
    assert Settings(preset="wbcatt").crop == 0.5


@pytest.mark.parametrize(
    ("choices", "message"),
    [
        ({"preset": "wbc"}, 'Unknown preset "wbc"'),
        ({"method": "paper", "epochs": 2.5}, "must be an integer, got 2.5"),
        ({"seed": True}, "must be an integer"),
        ({"crop": "0.5"}, "must be a number"),
        ({"finetune": "no"}, "must be True or False"),
        ({"epoch": 3}, 'nearest spelling: "epochs"'),
        ({"kl_weight": 0}, r"kl_weight \(--kl-weight\) has no effect.*--method paper"),
        ({"method": "supervised", "entropy_weight": 0}, "has no effect"),
        ({"confidence": 0.9}, "--classifier vip"),
        ({"method": "paper", "any_way_up": True}, "--finetune"),
        ({"method": "contrast", "finetune": True}, "needs a frozen backbone"),
        ({"method": "black-box", "classifier": "vip"}, "predicts no concepts"),
    ],
)
def test_an_invalid_or_ineffective_setting_is_rejected(choices, message):
    for build_settings in Settings, choose_settings:
        with pytest.raises(InputError, match=message):
            build_settings(**choices)


def test_derive_resets_what_the_new_method_does_not_read():
    derived = Settings("wbcatt", method="paper", epochs=3, kl_weight=0).derive(method="supervised")
    assert (derived.epochs, derived.kl_weight, derived.image_size) == (3, Settings.kl_weight, 160)
    assert pickle.loads(pickle.dumps(derived)) == derived


def test_every_registered_class_implements_its_interface():
    assert all(issubclass(spec.load_class(), ConceptPredictor) for spec in METHODS.values())
    assert all(issubclass(spec.load_class(), LabelPredictor) for spec in CLASSIFIERS.values())
