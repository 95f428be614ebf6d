"""Predict with an exported model: python predict_onnx.py MODEL.onnx IMAGE...

Needs only ONNX Runtime, NumPy and Pillow. Convert DICOM and images of more than 8 bits to 8 bits first.
"""

import json
import sys

import numpy as np
import onnxruntime
from PIL import Image, ImageOps


def resize_axis(pixels, length, axis):
    """Antialiased bicubic resize with 16-bit weights, as in training. Pillow's rounds differently."""
    scale = pixels.shape[axis] / length
    x = abs(np.arange(pixels.shape[axis]) + 0.5 - scale * (np.arange(length)[:, None] + 0.5)) / max(scale, 1)
    weights = np.where(x < 1, (1.5 * x - 2.5) * x * x + 1, (((2.5 - 0.5 * x) * x - 4) * x + 2) * (x < 2))
    weights /= weights.sum(axis=1, keepdims=True)
    unit = 2 ** min(22, int(np.log2(32767.5 / weights.max())))
    sums = np.tensordot(np.trunc(weights * unit + np.copysign(0.5, weights)), pixels, (1, axis))
    return np.moveaxis(np.floor(sums / unit + 0.5).clip(0, 255).astype(np.uint8), 0, axis)


def load_pixels(path, recipe):
    size, patch_size, color = recipe["size"], recipe["patch_size"], recipe["padding_color"]
    with Image.open(path) as image:
        if image.mode[0] in "IF":
            raise ValueError(f"{path} has more than 8 bits. Convert it to 8 bits first.")
        if image.width * image.height >= recipe["draft_min_pixels"]:
            image.draft("RGB", (recipe["draft_size"], recipe["draft_size"]))
        image = ImageOps.exif_transpose(image).convert("RGB")
    image = ImageOps.crop(image, tuple(int(side * (1 - recipe["crop"]) / 2) for side in image.size))
    longer = max(image.size)
    width, height = (
        size if side >= longer * recipe["stretch_ratio"] else max(1, round(size * side / longer))
        for side in image.size
    )
    content = resize_axis(resize_axis(np.asarray(image), width, 1), height, 0)
    for corner in content[0, 0], content[-1, -1]:  # content in the padding's color would count as padding
        corner[0] ^= (corner == color).all()
    top, left = ((size - length) // 2 // patch_size * patch_size for length in (height, width))
    pixels = np.full((size, size, 3), color, np.uint8)
    pixels[top : top + height, left : left + width] = content
    return pixels


def decode_outputs(metadata, classes, concepts, ood_score):
    if metadata["ood_threshold"] is not None and ood_score > metadata["ood_threshold"]:
        return {"label": None}  # unlike the training images
    thresholds = np.array(metadata["class_thresholds"])
    index = np.where(thresholds == 0, classes, np.where(classes > thresholds, 2, -1)).argmax()
    result = {"label": metadata["classes"][index], "p(label)": float(classes[index])}
    for variable in metadata["variables"]:
        probabilities = concepts[variable["concept_indices"]]
        scores = [*(probabilities * variable["weights"]), 1 - probabilities.sum()]
        result[variable["name"]] = variable["answers"][np.argmax(scores[: len(variable["answers"])])]
    return result


def predict_images(session, paths):
    metadata = json.loads(session.get_modelmeta().custom_metadata_map["pcp"])
    batch = np.stack([load_pixels(path, metadata["preprocessing"]) for path in paths])
    return [decode_outputs(metadata, *row) for row in zip(*session.run(None, {"image": batch}), strict=True)]


if __name__ == "__main__":
    session = onnxruntime.InferenceSession(sys.argv[1])
    for path in sys.argv[2:]:
        print(path, json.dumps(predict_images(session, [path])[0]))
