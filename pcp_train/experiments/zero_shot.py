"""The zero-shot baseline: concepts from a vision-language model's image-text similarity."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import batched
from pathlib import Path

import torch
from PIL import Image
from torch import Tensor
from torch.nn import functional
lazy import huggingface_hub
lazy import open_clip
lazy import safetensors
lazy import transformers

from pcp_priors import InputError, Kind, PriorTable
from pcp_train.images.loading import check_images_readable
from pcp_train.images.preprocessing import Preprocessing, estimate_intensity_range
from pcp_train.outputs import Floats
from pcp_train.progress import Progress

IMAGE_SIZE = 384  # each model's own processor then resizes the image
BATCH_SIZE = 16
OPEN_CLIP_CONFIG = "open_clip_config.json"


@dataclass(frozen=True)
class VisionLanguageModel:
    name: str
    embed_images: Callable[[list[Image.Image]], Tensor]
    embed_texts: Callable[[list[str]], Tensor]
    scale: float
    device: torch.device


def load_vision_language_model(
    name: str, device: torch.device, trust_remote_code: bool
) -> VisionLanguageModel:
    """Load a model with transformers (CLIP, SigLIP, ConceptCLIP) or OpenCLIP (BiomedCLIP).

    Args:
        name: A hub name or a directory.
        device: The device to run on.
        trust_remote_code: Allows the model to run the code that it comes with.

    Returns:
        Its image and text encoders.
    """
    try:
        is_local = Path(name).is_dir()
        if _has_file(name, "config.json", is_local) or not _has_file(name, OPEN_CLIP_CONFIG, is_local):
            return _load_transformers_model(name, device, trust_remote_code)
        return _load_open_clip_model(name, "local-dir:" if is_local else "hf-hub:", device)
    except (OSError, ValueError, RuntimeError, ImportError, safetensors.SafetensorError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InputError(
            f'The vision-language model "{name}" could not be loaded: {cause}\n'
            "Check its name and the connection to huggingface.co, or give a directory that holds a copy. "
            "A model that brings code of its own, as ConceptCLIP does, needs "
            "trust_remote_code=True (--trust-remote-code)."
        ) from error


def build_prompts(table: PriorTable) -> list[list[str]]:
    """Return, for each variable of `table`, a prompt for each concept, and one for "none" if allowed."""
    image_description = table.images or "a medical image"
    prompts = []
    for variable in table.variables:
        concepts = [table.concepts[index] for index in variable.members]
        findings = [f"{concept.name} {concept.group}".strip() for concept in concepts]
        options = [f"{image_description}, with {finding}" for finding in findings]
        if variable.kind is not Kind.EXACTLY_ONE:
            options.append(f"{image_description}, with no {' or '.join(findings)}")
        prompts.append([option.replace("_", " ") for option in options])
    return prompts


@torch.inference_mode()
def predict_zero_shot(
    model: VisionLanguageModel,
    files: Sequence[tuple[Path, str]],
    table: PriorTable,
    crop: float,
    dtype: torch.dtype,
    progress: Progress,
    training_files: Sequence[tuple[Path, str]] = (),
) -> Floats:
    """Predict each variable by a softmax over its prompts' similarities to the image.

    Args:
        model: The vision-language model.
        files: Image paths with their digests.
        table: The concepts.
        crop: The central fraction of each image that the model sees.
        dtype: The precision of the image encoder.
        progress: Called after each batch.
        training_files: The images from which an intensity range is estimated, where files state none.

    Returns:
        (n_images, n_concepts) probabilities.
    """
    preprocessing = Preprocessing(IMAGE_SIZE, crop, intensity_range=estimate_intensity_range(training_files))
    embeddings = []
    with torch.autocast(model.device.type, torch.bfloat16, enabled=dtype is torch.bfloat16):
        for batch in batched(files, BATCH_SIZE, strict=False):
            (pixels, _), errors = preprocessing.load_batch(batch)
            check_images_readable({path: errors[digest] for path, digest in batch if digest in errors})
            embeddings.append(model.embed_images([Image.fromarray(image) for image in pixels.numpy()]))
            progress(f"Zero-shot, {model.name}", sum(map(len, embeddings)), len(files))
    images = functional.normalize(torch.cat(embeddings).cpu().double())
    concepts = images.new_zeros(len(files), len(table.concepts))
    for variable, options in zip(table.variables, build_prompts(table), strict=True):
        texts = functional.normalize(model.embed_texts(options).cpu().double())
        concepts[:, variable.members] = (model.scale * images @ texts.T).softmax(1)[
            :, : len(variable.members)
        ]
    return concepts.numpy()


def _has_file(name: str, file: str, is_local: bool) -> bool:
    if is_local:
        return (Path(name) / file).is_file()
    try:
        return bool(huggingface_hub.hf_hub_download(name, file))  # which also works offline, once downloaded
    except huggingface_hub.errors.EntryNotFoundError:
        return False


def _load_transformers_model(name: str, device: torch.device, trust_remote_code: bool) -> VisionLanguageModel:
    model = (
        transformers.AutoModel.from_pretrained(name, trust_remote_code=trust_remote_code).to(device).eval()
    )
    processor = transformers.AutoProcessor.from_pretrained(name, trust_remote_code=trust_remote_code)
    blank = Image.new("RGB", (IMAGE_SIZE, IMAGE_SIZE))

    def embed_inputs(images: list[Image.Image], texts: list[str], modality: str) -> Tensor:
        """A full forward pass is the only call common to all these models. SigLIP needs full padding."""
        inputs = processor(
            images=images, text=texts, padding="max_length", truncation=True, return_tensors="pt"
        )
        outputs = model(**inputs.to(device))
        return outputs[f"{modality}_embeds" if f"{modality}_embeds" in outputs else f"{modality}_features"]

    return VisionLanguageModel(
        name,
        lambda images: embed_inputs(images, ["image"], "image"),
        lambda texts: embed_inputs([blank], texts, "text"),
        model.logit_scale.exp().item(),
        device,
    )


def _load_open_clip_model(name: str, scheme: str, device: torch.device) -> VisionLanguageModel:
    model, preprocess = open_clip.create_model_from_pretrained(scheme + name, device=device)
    tokenize = open_clip.get_tokenizer(scheme + name)
    model.eval()
    return VisionLanguageModel(
        name,
        lambda images: model.encode_image(torch.stack([*map(preprocess, images)]).to(device)),
        lambda texts: model.encode_text(tokenize(texts).to(device)),
        model.logit_scale.exp().item(),
        device,
    )
