import json
import string

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

from pcp_priors import InputError, read_table
from pcp_train.experiments import zero_shot
from pcp_train.images.loading import compute_image_digests
from pcp_train.progress import ignore_progress

CPU = torch.device("cpu")
TABLE = "group,concept,a,b\ncolour,red,1,0\ncolour,blue,0,1\n,green_tint,0,1\n"


@pytest.fixture
def predict_concepts(write_file, tmp_path):
    for color in "red", "blue":
        Image.new("RGB", (40, 40), color).save(tmp_path / f"{color}.png")
    files = [*compute_image_digests([tmp_path / "red.png", tmp_path / "blue.png"])[0].items()]
    table = read_table(write_file("t.csv", TABLE))
    return lambda model: zero_shot.predict_zero_shot(model, files, table, 1, torch.float32, ignore_progress)


def test_each_variable_is_a_softmax_over_its_prompts(predict_concepts):
    text_embeddings = {
        "red colour": [1, 0, 0],
        "blue colour": [0, 0, 1],
        "green tint": [0, 1, 0],
        "no green tint": [1, 0, 1],
    }
    model = zero_shot.VisionLanguageModel(
        "colours",
        lambda images: torch.tensor([image.getpixel((0, 0)) for image in images]),
        lambda texts: torch.tensor(
            [text_embeddings[text.removeprefix("a medical image, with ")] for text in texts]
        ),
        scale=np.log(3),
        device=CPU,
    )
    green = 1 / (1 + 3 ** np.sqrt(0.5))
    np.testing.assert_allclose(predict_concepts(model), [[0.75, 0.25, green], [0.25, 0.75, green]])


def save_transformers_model(directory):
    transformers = pytest.importorskip("transformers")
    dimensions = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    tokens = [
        "<|startoftext|>",
        "<|endoftext|>",
        *(c + end for c in string.ascii_lowercase + "," for end in ("", "</w>")),
    ]
    config = transformers.CLIPConfig(
        text_config=dimensions | {"vocab_size": len(tokens), "bos_token_id": 0, "eos_token_id": 1},
        vision_config=dimensions | {"image_size": 32, "patch_size": 16},
    )
    transformers.CLIPModel(config).save_pretrained(directory)
    tokenizer = transformers.CLIPTokenizer(
        {token: n for n, token in enumerate(tokens)}, [], model_max_length=77
    )
    transformers.CLIPProcessor(
        transformers.CLIPImageProcessor(size=32, crop_size=32), tokenizer
    ).save_pretrained(directory)


def save_open_clip_model(directory):
    open_clip = pytest.importorskip("open_clip")
    config = {
        "embed_dim": 8,
        "vision_cfg": {"image_size": 32, "patch_size": 16, "layers": 1, "width": 8, "head_width": 8},
        "text_cfg": {"layers": 1, "width": 8, "heads": 1},
    }
    directory.mkdir()
    safetensors.torch.save_file(
        open_clip.CLIP(**config).state_dict(), directory / "open_clip_model.safetensors"
    )
    (directory / "open_clip_config.json").write_text(json.dumps({"model_cfg": config}))


@pytest.mark.parametrize("save", [save_transformers_model, save_open_clip_model])
def test_model_is_loaded_from_its_directory_with_its_own_weights(predict_concepts, tmp_path, save):
    save(tmp_path / "model")
    concepts, repeated = (
        predict_concepts(zero_shot.load_vision_language_model(str(tmp_path / "model"), CPU, False))
        for _ in range(2)
    )
    np.testing.assert_allclose(concepts[:, :2].sum(axis=1), 1)
    np.testing.assert_equal(concepts, repeated)
    assert not np.allclose(*concepts)


def test_remote_code_is_not_run_without_trust(tmp_path):
    pytest.importorskip("transformers")
    auto_map = {"AutoConfig": "own.Config", "AutoModel": "own.Model"}
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": auto_map}))
    (tmp_path / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    with pytest.raises(InputError, match="--trust-remote-code"):
        zero_shot.load_vision_language_model(str(tmp_path), CPU, False)
    assert not (tmp_path / "ran").exists()
