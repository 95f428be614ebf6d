"""Latencies of `pcp-train review`, in Chromium. Run it on an otherwise idle machine.

python benchmarks/review_latency.py RUN       a run whose features are cached
python benchmarks/review_latency.py 100000    that many generated images, with synthetic cached features
"""

import shutil
import subprocess
import sys
import tempfile
import time
from itertools import batched
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from measuring import use_empty_cache
from PIL import Image
from playwright.sync_api import Page, sync_playwright

import pcp_train
from pcp_priors.io.files import compute_sha256
from pcp_train.cache import VECTORS_PER_FILE, FeatureCache
from pcp_train.features.pipeline import create_run_extractor, extract_training_features
from pcp_train.progress import ignore_progress
from pcp_train.training.distributed import DistributedContext

N_CLASSES = 8
N_CONCEPTS = 24
ANSWER_COUNT = 20
READING_SECONDS = 1.0  # between showing an image and answering it
# Milliseconds from `action` until the frame after `selector` is updated, measured in the page.
TIME_CHANGE = """async ([selector, action]) => {
  // A changed answer can leave the class's text as it was, but its element is replaced.
  const getState = () => {
    const element = document.querySelector(selector);
    return action === "Enter" ? element.textContent : element;
  };
  const [previous, start] = [getState(), performance.now()];
  if (action === "Enter") {
    document.body.dispatchEvent(new KeyboardEvent("keydown", {key: action, bubbles: true}));
  } else {
    const select = document.querySelector(".reason select");
    select.selectedIndex = action;
    select.dispatchEvent(new Event("change"));
  }
  do await new Promise(requestAnimationFrame); while (getState() === previous);
  return performance.now() - start;
}"""


def generate_run(directory: Path, n_images: int) -> Path:
    """Train the default method on tiny images whose cached features are synthetic, and of the real size."""
    rng, settings = np.random.default_rng(0), pcp_train.Settings()
    labels = rng.integers(N_CLASSES, size=n_images)
    files = []
    for index in range(n_images):
        path = directory / "images" / f"{index}.png"
        path.parent.mkdir(exist_ok=True)
        Image.fromarray(rng.integers(256, size=(16, 16, 3), dtype=np.uint8)).save(path)
        files.append((path, compute_sha256(path.read_bytes())))
    classes = [f"class {index}" for index in range(N_CLASSES)]
    manifest = pd.DataFrame({"image": [f"images/{path.name}" for path, _ in files]})
    manifest.assign(label=np.array(classes)[labels]).to_csv(directory / "manifest.csv", index=False)
    priors = rng.uniform(0.05, 0.95, (N_CLASSES, N_CONCEPTS)).round(2)
    concepts = pd.Index([f"finding {index}" for index in range(N_CONCEPTS)], name="concept")
    pd.DataFrame(priors.T, concepts, classes).to_csv(directory / "priors.csv")

    extracted = extract_training_features(files[:1], settings, DistributedContext(settings), ignore_progress)
    cache = FeatureCache(create_run_extractor(extracted.backbone, settings, "auto").cache_key)
    directions = torch.randn(N_CONCEPTS, extracted.features.shape[1]) / 8
    for indices in batched(range(1, n_images), VECTORS_PER_FILE, strict=False):
        signal = torch.bernoulli(torch.from_numpy(priors[labels[[*indices]]])).float() @ directions
        vectors = (signal + torch.randn_like(signal)).numpy()
        cache.write_vectors({files[index][1]: vector for index, vector in zip(indices, vectors, strict=True)})
    return pcp_train.run(directory / "manifest.csv", directory / "priors.csv", directory / "run").folder


def time_answer(page: Page) -> float:
    page.wait_for_timeout(1000 * READING_SECONDS)
    page.keyboard.press("1")
    return page.evaluate(TIME_CHANGE, ["h1", "Enter"])


def print_latencies(name: str, milliseconds: list[float]) -> None:
    median, maximum = np.median(milliseconds), max(milliseconds)
    print(f"{name}: median {median:.0f} ms, maximum {maximum:.0f} ms, of {len(milliseconds)}", flush=True)


def measure_latencies(run: Path) -> None:
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as answers:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page()
        page.set_default_timeout(600_000)
        command = [sys.executable, "-c", "from pcp_train.cli import main; main()", "review", str(run)]
        start = time.perf_counter()
        with subprocess.Popen(
            [*command, "--no-browser", "--answers", answers], stdout=subprocess.PIPE, text=True
        ) as server:
            try:
                url = server.stdout.readline().strip()
                page.goto(url)
                page.wait_for_selector(".layers img")
                print(f"First image, from the command's start: {time.perf_counter() - start:.1f} s")
                print_latencies("Next image", [time_answer(page) for _ in range(ANSWER_COUNT)])

                page.request.get(f"{url}api/results")  # starts the background work
                latencies = [time_answer(page)]
                while (response := page.request.get(f"{url}api/results")).status == 202:
                    latencies.append(time_answer(page))
                    if len(latencies) == 5 * ANSWER_COUNT:
                        break
                assert response.ok
                print_latencies("Next image, during loading and refits", latencies)

                page.goto(f"{url}#results")
                page.wait_for_selector(".verdict")
                page.wait_for_selector(".legend em", state="detached")
                page.goto(f"{url}#cases")
                page.click(".tile")
                page.wait_for_selector(".reason select")
                changes = [page.evaluate(TIME_CHANGE, [".summary h1", 1 + index % 2]) for index in range(10)]
                print_latencies("Class after a changed answer", changes)
            finally:
                server.terminate()


def main(source: str) -> None:
    if not source.isdecimal():
        measure_latencies(Path(source))
        return
    with use_empty_cache() as directory:
        measure_latencies(generate_run(directory, int(source)))


if __name__ == "__main__":
    main(sys.argv[1])
