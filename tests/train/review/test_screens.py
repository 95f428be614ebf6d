"""The app in a real browser: Chromium, from the PATH."""

import errno
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from playwright.sync_api import expect, sync_playwright

import pcp_train

MARKUP = "<img src=x onerror=alert(1)>"
TIMEOUT_MS = 60_000


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")) and not os.environ.get("CI"):
        pytest.skip("needs chromium")
    expect.set_options(timeout=TIMEOUT_MS)
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium)


@pytest.fixture
def expected_errors():
    """Patterns of the failed requests that a test provokes. Chromium logs each to the console."""
    return []


@pytest.fixture
def open_page(browser, expected_errors, start_review):
    """Opens tabs of one profile, and finally checks their consoles and requests, before servers stop."""
    context = browser.new_context(viewport={"width": 820, "height": 1100}, has_touch=True)
    context.set_default_timeout(TIMEOUT_MS)
    errors, urls = [], []
    context.on("console", lambda message: errors.append(message.text))
    context.on("weberror", lambda error: errors.append(str(error.error)))
    context.on("request", lambda request: urls.append(request.url))

    def open_tab(url):
        page = context.new_page()
        page.goto(url)
        page.wait_for_selector(".workspace, .page")
        return page

    yield open_tab
    context.close()
    assert [error for error in errors if not any(pattern in error for pattern in expected_errors)] == []
    assert all(url.startswith(("http://127.0.0.1:", "blob:", "data:")) for url in urls)


def press_keys(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def wait_for_image(page, number):
    expect(page.locator("h1")).to_have_text(f"Image {number}")


def list_selected(page):
    return page.locator("[aria-pressed=true] > span").all_inner_texts()


def drop_file(page, name, content):
    script = """([name, bytes]) => {
      const dataTransfer = new DataTransfer();
      dataTransfer.items.add(new File([new Uint8Array(bytes)], name));
      document.body.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true}));
    }"""
    page.evaluate(script, [name, content if isinstance(content, int) else [*content]])


def test_the_keyboard_answers_skips_goes_back_and_corrects(client, open_page):
    page = open_page(client.url)
    page.keyboard.press("Enter")
    expect(page.locator(".status")).to_contain_text("Answer a question first")
    press_keys(page, "1", "0", "2")
    selected = list_selected(page)
    assert selected[1] == "Cannot tell"
    page.keyboard.press("Enter")
    wait_for_image(page, 2)
    assert list_selected(page) == []
    for key, number in ("s", 3), ("b", 2), ("b", 1):
        page.keyboard.press(key)
        wait_for_image(page, number)
    assert list_selected(page) == selected
    press_keys(page, "ArrowUp", "Delete", "ArrowUp", "ArrowRight", "l")
    wait_for_image(page, 3)
    questions = client.fetch_json("annotation/form")["questions"]
    expected = {each["column"]: each["answers"][0]["name"] for each in questions[:2]}
    assert client.fetch_json("annotation/0")["answers"] == expected
    assert client.fetch_json("annotation/1")["answers"] == {}


def test_the_image_zooms_and_pans_by_key_mouse_and_touch(client, open_page):
    page = open_page(client.url)
    get_box = page.locator(".layers img").bounding_box
    fitted = get_box()
    press_keys(page, "+", "+")
    zoomed = get_box()
    assert zoomed["width"] > 1.9 * fitted["width"]
    page.keyboard.press("Shift+ArrowDown")
    assert get_box()["y"] == pytest.approx(zoomed["y"] - 80, abs=1)
    page.drag_and_drop(
        ".surface", ".surface", source_position={"x": 99, "y": 99}, target_position={"x": 99, "y": 179}
    )
    assert get_box()["y"] == pytest.approx(zoomed["y"], abs=1)
    page.get_by_label("Fit to the window").tap()
    assert get_box() == fitted
    session = page.context.new_cdp_session(page)
    for event_type, distance in ("touchStart", 50), ("touchMove", 100), ("touchMove", 150):
        points = [{"x": 400 - distance, "y": 300}, {"x": 400 + distance, "y": 300}]
        session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": points})
    session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    assert get_box()["width"] > 1.9 * fitted["width"]
    assert list_selected(page) == []


def test_the_annotation_page_receives_no_class_file_name_or_split(client, open_page, default_run):
    page, responses = open_page(client.url), []
    page.on("response", lambda response: responses.append(response))
    page.reload()
    for number in range(1, 7):
        wait_for_image(page, number)
        press_keys(page, "1", "Enter")
    wait_for_image(page, 7)
    responses = [each for each in responses if "/api/" in each.url]
    assert all(re.search("/api/(annotation/|health)", each.url) for each in responses)
    bodies = [each.text() for each in responses if not each.url.endswith("/image")]
    received = " ".join([page.content(), *bodies, *(f"{each.url} {each.headers}" for each in responses)])
    split = pd.read_csv(default_run.folder / "split.csv")
    secrets = {*split["label"], *split["sha256"], *(Path(image).name for image in split["image"])}
    assert [word for word in (*secrets, "verification", "held", "train") if word in received] == []
    assert (client.directory / "verification.csv").exists()


def test_two_tabs_and_a_reload_lose_nothing(client, open_page):
    first, second = open_page(client.url), open_page(client.url)
    for index, page in enumerate([first, second]):
        page.locator(".question").nth(index).locator(".option").first.tap()
        expect(page.locator(".status")).to_have_text("Saved")
    for page in first, second:
        page.reload()
        expect(page.locator("[aria-pressed=true]")).to_have_count(2)
    for page in first, second:
        page.get_by_role("button", name="Next").tap()
        wait_for_image(page, 2)


def test_a_full_disk_is_shown_and_the_answer_is_saved_later(client, open_page, expected_errors, monkeypatch):
    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    expected_errors.append("status of 507")
    page = open_page(client.url)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        press_keys(page, "1", "Enter")
        expect(page.locator(".status")).to_contain_text(re.compile("Not saved.*No space left"))
        expect(page.locator(".busy")).to_have_count(0)
        wait_for_image(page, 1)
    expect(page.locator(".status")).to_have_text("Saved")
    assert len(client.fetch_json("annotation/0")["answers"]) == 1


def test_a_killed_server_is_reported_and_a_new_one_resumes(
    start_review, open_page, expected_errors, default_run, tmp_path
):
    expected_errors.extend(["ERR_CONNECTION", "ERR_EMPTY_RESPONSE", "status of 403"])
    command = [sys.executable, "-c", "from pcp_train.cli import main; main()", "review", default_run.folder]
    options = ["--no-browser", "--port", "0", "--reader", "Ann", "--answers", tmp_path / "answers"]
    with subprocess.Popen([*command, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            url = process.stdout.readline().strip()
            page = open_page(url)
            press_keys(page, "1", "Enter")
            wait_for_image(page, 2)
            page.keyboard.press("2")
            expect(page.locator(".status")).to_have_text("Saved")
        finally:
            process.kill()
    expect(page.locator("#connection")).to_contain_text("not responding")
    page.keyboard.press("0")
    expect(page.locator(".status")).to_contain_text("Not saved")
    selected = list_selected(page)
    client = start_review(reader="Ann", port=urlsplit(url).port)
    expect(page.locator("#connection")).to_contain_text("restarted")
    page.close()
    page = open_page(client.url)
    wait_for_image(page, 2)
    expect(page.locator(".status")).to_have_text("Saved")
    assert list_selected(page) == selected
    assert [len(client.fetch_json(f"annotation/{position}")["answers"]) for position in (0, 1)] == [1, 2]


def test_results_and_finish(client, open_page):
    client.answer_images(30, lambda position: 0)
    page = open_page(f"{client.url}#results")
    expect(page.locator("td:first-child")).to_have_text(["Model before", "Model now", "Lookup"])
    expect(page.locator("svg").first.locator("circle")).to_have_count(3)
    page.get_by_role("link", name="Finish").click()
    expect(page.locator("th").nth(2)).to_have_text("In the table")
    page.get_by_role("button", name="Write the new run").click()
    assert Path(page.locator(".verdict code").last.inner_text()).is_file()


def test_a_case_shows_maps_and_follows_a_changed_answer_without_saving_it(client, open_page):
    page = open_page(f"{client.url}#cases")
    page.get_by_label("Class").select_option(label="beta")
    expect(page.locator(".tile")).to_have_count(16)
    page.get_by_label("Prediction").select_option("1")
    expect(page.locator(".tile:not(:has(.mistake))")).to_have_count(0)
    assert set(page.locator(".mistake").all_inner_texts()) <= {"Labeled beta"}
    page.get_by_label("Prediction").select_option("")
    expect(page.locator(".tile")).to_have_count(16)
    page.locator(".tile").first.click()
    page.locator("button.link").first.click()
    assert page.locator(".overlay").bounding_box() == page.locator(".layers img").first.bounding_box()
    bars = page.locator(".summary .bars")
    original = bars.text_content()
    for select in page.locator(".reason select").all():
        select.select_option(index=1)
    expect(bars).not_to_have_text(original)
    page.get_by_role("button", name="Reset").click()
    expect(bars).to_have_text(original)
    assert not [*client.directory.glob("*.csv")]


def test_a_dropped_file_is_explained_or_refused(
    client, open_page, expected_errors, dataset_copy, default_run
):
    expected_errors.append("status of 422")
    page = open_page(f"{client.url}#cases")
    split = pd.read_csv(default_run.folder / "split.csv").groupby("split")["image"].first()
    drop_file(page, "a.png", (dataset_copy / split["val"]).read_bytes())
    expect(page.locator(".summary")).to_contain_text("Your image")
    drop_file(page, "notes.txt", b"not an image")
    expect(page.locator("main")).to_contain_text("cannot be read")
    drop_file(page, "held out.png", (dataset_copy / split["test"]).read_bytes())
    expect(page.locator("main")).to_contain_text("hidden until it is answered")
    drop_file(page, MARKUP, 100_000_001)
    expect(page.locator("main")).to_contain_text(f"{MARKUP} is larger than 100 MB")
    Image.fromarray(np.indices((32, 32)).sum(axis=0) % 2 == 0).save(dataset_copy / "pattern.png")
    drop_file(page, "pattern.png", (dataset_copy / "pattern.png").read_bytes())
    expect(page.locator("h1")).to_have_text("No diagnosis")


def test_a_concept_shows_images_in_order_of_score(client, open_page):
    page = open_page(f"{client.url}#concepts?concept=1&label=2")
    scores = [int(text.removesuffix("%")) for text in page.locator(".tile .number").all_inner_texts()]
    assert len(scores) == 16
    assert scores == sorted(scores)
    expect(page.locator("aside .bars li")).to_have_count(5)
    page.locator(".tile").last.click()
    expect(page.locator(".overlay")).to_be_visible()


def test_names_stay_text_and_an_unreadable_image_can_be_skipped(
    start_review,
    open_page,
    expected_errors,
    dataset_copy,
    synthetic_manifest,
    default_settings,
    tmp_path,
    caplog,
):
    data = dataset_copy / "manifest.csv"
    synthetic_manifest[["image", "label"]].replace("alpha", f"{MARKUP}!").to_csv(data, index=False)
    priors = pd.DataFrame(
        [[MARKUP, MARKUP, 0.1, 0.9, 0.9, 0.9, 0.1], ["twin", "", 0.1, 0.9, 0.9, 0.9, 0.1]],
        columns=["concept", "description", f"{MARKUP}!", "beta", "gamma", "delta", "epsilon"],
    )
    client = start_review(pcp_train.run(data, priors, tmp_path / "run", default_settings).folder)
    client.answer_images(8, lambda position: 0)
    page = open_page(client.url)
    for screen in "annotate", "cases", "case?id=0", "concepts?concept=1", "finish":
        page.goto(f"{client.url}#{screen}")
        expect(page.locator("main")).to_contain_text("Finish" if screen == "finish" else MARKUP)
        assert page.locator("img[src=x]").count() == 0
        assert page.evaluate("screen => screen.scrollWidth <= 820", page.query_selector("main"))

    expected_errors.append("status of 422")
    path = Path(pd.read_csv(client.directory / "examples.csv").set_index("index")["image"].iloc[-1])
    position = pd.read_csv(client.directory / "examples.csv")["index"].iloc[-1]
    path.write_bytes(b"damaged")
    page.goto(f"{client.url}#annotate")
    for number in range(9, position, -1):
        wait_for_image(page, number)
        page.keyboard.press("b")
    expect(page.locator(".viewer .message")).to_contain_text("cannot be read")
    assert path.name not in page.content()
    assert path.name in caplog.text
    page.keyboard.press("s")
    wait_for_image(page, position + 1)
    client.finish_run()
