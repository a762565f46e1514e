"""The web page, in headless Chromium. QUANTD_SCREENSHOTS names a folder for pictures of it."""

import csv
import json
import os
import re
import shutil
import tarfile
from pathlib import Path

import numpy as np
import pytest
from playwright.sync_api import expect, sync_playwright

from support import CORPORA, MODELS
from support.folders import add_files, lora, plain_llama
from support.sources import Hub, Site, files_of

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
SMALL = {"calibration.samples": 16, "calibration.epochs": 3, "probe.samples": 8, "probe.window": 32}
SMALL |= {"probe.steps": 8, "evaluation.samples": 12, "evaluation.window": 64}
SMALL |= {"evaluation.steps": 12, "calibration.length": 96}
CHOICES = ("method", "scheme", "effort")

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def page(browser, own_daemon):
    """It must log no error but those that a test takes off `errors`, and call only the daemon."""
    with browser.new_context(viewport={"width": 1200, "height": 900}) as context:
        page = context.new_page()
        page.errors, urls = [], []
        page.on("console", lambda line: line.type == "error" and page.errors.append(line.text))
        page.on("pageerror", lambda error: page.errors.append(error.message))
        page.on("request", lambda request: urls.append(request.url.partition("#")[0]))
        yield page
    assert page.errors == []
    assert not [url for url in urls if own_daemon.token in url or own_daemon.url not in url]


def look(page, name):
    """A view must also fit a phone, in the dark."""
    folder = os.environ.get("QUANTD_SCREENSHOTS")
    heading = page.get_by_role("heading").first.text_content()
    for suffix, width, scheme in ("-phone", 380, "dark"), ("", 1200, "light"):
        page.set_viewport_size({"width": width, "height": 2400 if folder else 900})
        page.emulate_media(color_scheme=scheme)
        page.wait_for_timeout(600 if folder else 100)
        expect(page.get_by_role("heading").first).to_have_text(heading)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
        if folder:
            page.screenshot(path=f"{folder}/{name}{suffix}.png")


def press(page, name, role="button"):
    """A link to another view is followed until the old view has gone, which no check then sees."""
    control = page.get_by_role(role, name=name, exact=True).first
    target = control.get_attribute("href") or ""
    leaves = target.startswith("#") and not page.url.endswith(target)
    view = page.locator("main > *").first.element_handle()
    control.click()
    if leaves:
        view.wait_for_element_state("hidden")


def downloaded(page, name, role="button"):
    with page.expect_download() as pending:
        press(page, name, role)
    return Path(pending.value.path())


def rows_of(path):
    return list(csv.reader(path.read_text("utf-8-sig").splitlines(keepends=True)))


def quantize(page, options):
    for name, value in options.items():
        control = page.locator(f'[name="{name}"]')
        control.wait_for(state="attached")
        if not control.is_visible():
            page.locator("summary", has_text=re.compile(f"^{name.partition('.')[0]}")).click()
        (control.select_option if name in CHOICES else control.fill)(str(value))
    expect(page.get_by_text("Device memory")).to_be_visible()


def test_from_an_empty_server_to_a_download(page, own_daemon):
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    expect(page.get_by_text("Add a model above")).to_be_visible()
    assert own_daemon.token not in page.url
    for view, hint in ("Jobs", "Start one"), ("Compare", "Make one"), ("Artifacts", "Quantize a"):
        press(page, view, "link")
        expect(page.get_by_text(hint)).to_be_visible()

    press(page, "Start", "link")
    page.locator("[webkitdirectory]").set_input_files(MODELS / "tiny-llada")
    expect(page.get_by_text("Stored as tiny-llada")).to_be_visible()
    page.locator("[type=file]").last.set_input_files(CORPORA / "mixed-calibration.jsonl")
    expect(page.get_by_text("Stored as mixed-calibration")).to_be_visible()
    quantize(page, {"method": "fair-calib", "scheme": "w4a4", "name": "fair"} | SMALL)
    expect(page.locator("pre")).to_contain_text('"method":"fair-calib"')
    expect(page.locator('[name="calibration.batch"]')).to_have_attribute("placeholder", "4")
    look(page, "start")
    press(page, "Quantize")

    expect(page.get_by_text("succeeded")).to_be_visible()
    titles = ["Stability lag", "Flips per", "mse_prob", "KL per", "Error per", "prior", "loss"]
    expect(page.locator("figure h3")).to_contain_text(titles)
    look(page, "job")
    job = own_daemon.get("/v1/jobs").json()["data"][0]
    found = own_daemon.diagnostics(job)
    plotted = [float(row[2]) for row in rows_of(downloaded(page, "Stability lag as CSV"))[1:]]
    assert plotted == found["stability_lag"]["teacher"] + found["stability_lag"]["quantized"]
    image = downloaded(page, "Stability lag as an image").read_bytes()
    assert image.startswith(b"\x89PNG")
    assert len(image) > 10_000  # an empty one is far smaller

    press(page, "Decoding", "link")
    flip = found["flip_details"][0]
    page.get_by_label("A prompt from").select_option(index=flip["prompt"])
    press(page, f"step {flip['step']}")
    expect(page.get_by_text(f"At step {flip['step']} the teacher wrote")).to_be_visible()
    page.keyboard.press("Home")
    steps = found["trajectories"][flip["prompt"]]["teacher"]["step"]
    expect(page.locator(".tokens").first.locator(".masked")).to_have_count(sum(map(bool, steps)))
    page.get_by_role("slider").fill("8")
    if folder := os.environ.get("QUANTD_SCREENSHOTS"):
        page.screenshot(path=f"{folder}/viewer-midway.png")
    look(page, "viewer")
    page.get_by_label("A prompt of your own").fill("Once upon a time")
    press(page, "Decode")
    expect(page.locator("pre")).to_have_text("Once upon a time")
    assert len(own_daemon.get("/v1/corpora").json()["data"]) == 1

    press(page, "Again with changes", "link")
    expect(page.locator('[name="probe.window"]')).to_have_value("32")
    quantize(page, {"method": "gptq", "scheme": "w4a16", "name": "plain"})
    press(page, "Quantize")
    expect(page.get_by_text("succeeded")).to_be_visible()
    press(page, "Log", "link")
    expect(page.locator("pre")).to_contain_text('"transform": "none"')
    press(page, "Jobs", "link")
    expect(page.locator("tbody tr")).to_have_count(2)
    look(page, "jobs")

    press(page, "Compare", "link")
    for name in ("fair", "plain"):
        page.get_by_label(name).check()
    expect(page.locator("figure h3").first).to_have_text("Size against quality")
    assert [row[0] for row in rows_of(downloaded(page, "Comparison as CSV"))] == [
        "artifact",
        "fair",
        "plain",
    ]
    look(page, "compare")

    press(page, "Artifacts", "link")
    press(page, "fair", "link")
    expect(page.get_by_text("quantd_loader.load")).to_be_visible()
    look(page, "artifact")
    assert json.loads(downloaded(page, "quantd.json", "link").read_text())["family"] == "llada"
    with tarfile.open(downloaded(page, "Download all", "link")) as archive:
        assert sorted(archive.getnames()) == [
            file["path"] for file in own_daemon.artifact("fair")["files"]
        ]

    press(page, "API", "link")
    page.get_by_text("Submit a job").click()
    expect(page.get_by_text("Idempotency-Key")).to_be_visible()
    look(page, "api")


def drop_on(page, text, path):
    """As the operating system does it, which a script in the page cannot."""
    zone = page.get_by_text(text).bounding_box()
    place = {"x": zone["x"] + 9, "y": zone["y"] + 9}
    data = {"items": [], "files": [str(path)], "dragOperationsMask": 1}
    tools = page.context.new_cdp_session(page)
    for kind in ("dragEnter", "dragOver", "drop"):
        tools.send("Input.dispatchDragEvent", {"type": kind, "data": data, **place})


def test_a_dropped_folder_a_hub_model_and_a_causal_comparison(page, own_daemon):
    with Site() as site, Hub(cdn=site) as hub:
        hub.add("org/llada", files_of(MODELS / "tiny-llada"))
        own_daemon.stop()
        own_daemon.port = own_daemon.url.rpartition(":")[2]
        own_daemon.environment |= {"HF_ENDPOINT": hub.url, "QUANTD_ALLOW_HOST": site.host}
        own_daemon.environment["no_proxy"] = "*"
        own_daemon.start()
        page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
        page.get_by_label("Or a Hub model").fill("org/llada")
        page.keyboard.press("Enter")
        expect(page.get_by_text("Stored as llada-")).to_be_visible()
    drop_on(page, "Drop a Hugging Face folder", MODELS / "tiny-megrez")
    expect(page.get_by_text("Stored as tiny-megrez")).to_be_visible()
    (few := own_daemon.data.with_name("few.txt")).write_text("It was a fine day. " * 40)
    drop_on(page, "Drop text", few)
    expect(page.get_by_text("Stored as few")).to_be_visible()

    for name in ("w4a16", "w8a16"):
        request = {"checkpoint": "tiny-megrez", "method": "rtn", "evaluation": False}
        job = own_daemon.run(**request, scheme=name, name=name)
    page.goto(f"{own_daemon.url}/#/jobs/{job['id']}/decoding")
    page.get_by_label("A prompt of your own").fill("It was")
    press(page, "Decode")
    expect(page.locator(".tokens")).to_contain_text([re.compile("It was.+")] * 2)
    page.goto(f"{own_daemon.url}/#/compare/w4a16/w8a16")
    press(page, "Evaluate them all on this")
    expect(page.locator("figure h3").first).to_have_text("Size against quality")
    expect(page.get_by_role("columnheader", name="languages")).to_be_visible()
    assert "status of 409" in page.errors.pop()


def test_a_job_with_no_corpus_leads_with_its_worst_kind_of_text(page, own_daemon):
    own_daemon.upload_checkpoint("megrez", MODELS / "tiny-megrez")
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    quantize(page, {"method": "gptq", "effort": "quick", "calibration.samples": 4})
    press(page, "Quantize")
    expect(page.get_by_text("succeeded")).to_be_visible()
    job = own_daemon.get("/v1/jobs").json()["data"][0]
    assert (job["effort"], job.get("corpus")) == ("quick", None)
    domains = sorted(own_daemon.diagnostics(job)["domains"], key=lambda each: -each["kl"])
    expect(page.locator("dt").first).to_have_text(f"Worst KL: {domains[0]['name']}")
    rows = rows_of(downloaded(page, "KL by kind of text as CSV"))[1:]
    assert [(row[0], float(row[2]), float(row[5])) for row in rows] == [
        (each["name"], each["kl"], each["reference_kl"]) for each in domains
    ]
    expect(page.locator("tbody td:first-child")).to_have_text([each["name"] for each in domains])
    look(page, "domains")


def test_a_size_with_overrides_shows_each_tensors_type(page, own_daemon):
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    overrides = '[{"match": "*.wte", "scheme": "Q8_0"}]'
    page.locator("summary", has_text="everything else").click()
    page.locator("summary", has_text=re.compile("^evaluation")).click()
    page.get_by_label("Skip the evaluation").check()
    quantize(page, {"method": "rtn", "target_bytes": "1.2 MB", "overrides": overrides})
    press(page, "Quantize")
    expect(page.get_by_text("succeeded")).to_be_visible()
    job = own_daemon.get("/v1/jobs").json()["data"][0]
    assert (job["target_bytes"], job["overrides"][0]["match"]) == (1_200_000, "*.wte")
    modules = own_daemon.diagnostics(job)["tensors"]["modules"]
    rows = rows_of(downloaded(page, "Types of tensors as CSV"))[1:]
    assert [(row[0], row[1], int(row[3])) for row in rows] == [
        (each["name"], each["type"], each["bytes"]) for each in modules
    ]
    expect(page.locator("figure h3")).to_have_text(["Bits per weight by layer"])
    page.locator("summary", has_text="modules").click()
    names = page.locator("tbody td:first-child")
    expect(names).to_have_text([m["name"] for m in sorted(modules, key=lambda m: -m["bytes"])])
    press(page, "In the model's order")
    expect(names).to_have_text([each["name"] for each in modules])
    look(page, "tensors")
    press(page, "Again with changes", "link")
    expect(page.locator('[name="overrides"]')).to_have_value(overrides.replace(" ", ""))


def test_tasks_are_shown_and_compared(page, own_daemon):
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    own_daemon.upload_corpus("sums", CORPORA / "math-test.jsonl")
    evaluation = {"tasks": ["sums"], "task_rows": 8, "samples": 2, "window": 64, "steps": 16}
    for name in ("w8a16", "w2a4"):
        request = {"checkpoint": "llada", "method": "rtn", "evaluation": evaluation}
        job = own_daemon.run(**request, scheme=name, name=name)
    (task,) = own_daemon.diagnostics(job)["tasks"]["corpora"]
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    page.goto(f"{own_daemon.url}/#/jobs/{job['id']}")
    expect(page.get_by_text("Mean task accuracy")).to_be_visible()
    (row,) = rows_of(downloaded(page, "Accuracy by task as CSV"))[1:]
    assert [row[0], *map(float, row[1:4])] == ["sums", 8, task["quantized"], task["teacher"]]
    page.goto(f"{own_daemon.url}/#/compare/w8a16/w2a4")
    expect(page.get_by_role("columnheader", name="sums")).to_be_visible()


def test_a_trainers_folder_an_adapter_and_a_missed_gate(page, own_daemon, tmp_path):
    model = plain_llama(tmp_path / "model", auto_map={"AutoConfig": "settings.Config"})
    add_files(model, {"settings.py": "from .sizes import x", "sizes.py": "x = 1"})
    needed = sorted(path.name for path in model.iterdir())
    add_files(model, dict.fromkeys([".env", "train.py", "checkpoint-5/config.json"], "hunter2"))
    own_daemon.upload_corpus("prose", CORPORA / "prose-test.txt")
    sent = []
    page.on("request", lambda request: sent.append(request.post_data_buffer or b""))
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    page.locator("[webkitdirectory]").set_input_files(model)
    expect(page.get_by_text("needs them: .env, checkpoint-5/, train.py")).to_be_visible()
    assert [f["path"] for f in own_daemon.get("/v1/checkpoints/model").json()["files"]] == needed
    assert b"x = 1" in b"".join(sent)
    assert b"hunter2" not in b"".join(sent)

    page.locator("[webkitdirectory]").set_input_files(lora(tmp_path / "tuned"))
    expect(page.get_by_label("The adapter to merge")).to_have_value("tuned")
    expect(page.get_by_label("The checkpoint to use")).to_have_value("model")
    quantize(page, {"method": "rtn", "name": "poor", "gates.kl": 1e-9, "evaluation.samples": 8})
    look(page, "adapter")
    press(page, "Quantize")
    expect(page.locator(".state")).to_have_text("missed a gate")
    assert own_daemon.artifact("poor")["inputs"]["adapter"]["name"] == "tuned"
    press(page, "Artifacts", "link")
    expect(page.locator("tbody tr")).to_contain_text("poor missed a gatemodel + tuned")
    press(page, "poor", "link")
    expect(page.get_by_role("cell", name="missed", exact=True)).to_be_visible()
    look(page, "missed")


def test_a_corpus_row_stays_text(page, own_daemon):
    prompt = f"=1+1 {MARKUP}"
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    own_daemon.upload_corpus("c", json.dumps({"prompt": prompt, "completion": "."}).encode())
    evaluation = {"corpus": "c", "window": 8, "steps": 2, "draws": 0}
    job = own_daemon.run(
        checkpoint="llada", method="rtn", evaluation=evaluation, labels={"a": MARKUP}
    )
    page.goto(f"{own_daemon.url}/#/jobs/{job['id']}/decoding")
    page.get_by_label("Token").fill(own_daemon.token)
    page.keyboard.press("Enter")
    expect(page.locator("pre")).to_have_text(prompt)
    assert rows_of(downloaded(page, "Decoding as CSV"))[1][0] == f"'{prompt}"
    assert page.locator("main img, main b").count() == 0
    page.reload()
    press(page, "Log", "link")
    expect(page.locator("pre")).to_contain_text(MARKUP)
    press(page, "Sign out")
    expect(page.get_by_label("Token")).to_be_visible()
    assert page.context.cookies() == []


def test_failures_say_what_to_do(page, own_daemon):
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    own_daemon.upload_corpus("math", CORPORA / "math-test.jsonl")
    page.goto(f"{own_daemon.url}/#token=wrong")
    expect(page.get_by_role("alert")).to_contain_text("The token is wrong")
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    quantize(page, {"method": "flatquant", "calibration.epochs": 9999, "calibration.samples": 8})
    page.locator('[name="calibration.batch"]').fill("many")
    expect(page.get_by_role("alert")).to_contain_text("calibration.batch must be a whole number")
    page.locator('[name="calibration.batch"]').fill("")
    press(page, "Quantize")
    expect(page.get_by_text(re.compile("calibrate, about .* left"))).to_be_visible()
    look(page, "running")
    for action, state in ("Cancel", "cancelled"), ("Retry", "running"), ("Cancel", "cancelled"):
        press(page, action)
        expect(page.locator(".state")).to_have_text(state)
    page.goto(f"{own_daemon.url}/#/jobs/none")
    expect(page.get_by_role("alert")).to_contain_text("There is no job 'none'")
    page.errors[:] = [line for line in page.errors if not re.search("status of 4(01|04|22)", line)]


def test_an_upload_goes_on_after_a_broken_link_and_a_reload(page, own_daemon, tmp_path):
    (corpus := tmp_path / "long.txt").write_text("A line of text.\n" * 600_000)
    offsets = []

    def break_the_second_chunk(route):
        if route.request.method == "PATCH":
            offsets.append(int(route.request.headers["upload-offset"]))
        route.abort() if offsets[-1:] > [0] and broken else route.continue_()

    broken = True
    page.route("**/v1/uploads/*", break_the_second_chunk)
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    with page.expect_event("requestfailed", lambda request: request.method == "PATCH"):
        page.get_by_text("Choose a file").locator("..").locator("input").set_input_files(corpus)
    page.reload()
    broken = False
    page.get_by_text("Choose a file").locator("..").locator("input").set_input_files(corpus)
    expect(page.get_by_text("Stored as long")).to_be_visible()
    assert offsets.count(0) == 1
    assert own_daemon.get("/v1/corpora/long").json()["rows"] == 600_000
    page.errors[:] = [line for line in page.errors if "ERR_FAILED" not in line]


def large_diagnostics():
    """Made up, in the shapes of 32 layers of 64 experts, and of 256 steps over 256 positions."""
    random = np.random.default_rng(0)

    def values(count):
        return random.random(count).tolist()

    def decoded():
        steps, lags = random.permutation(256).tolist(), (random.poisson(0.2, 256) * 9).tolist()
        return {"text": [" word"] * 256, "step": steps, "lag": lags, "probability": values(256)}

    linear = dict.fromkeys(["tokens", "alpha", "error", "signal", "damping"], values(64))
    layer = {"error": 0.1, "own_error": 0.01, "linears": [linear] * 2}
    flip = {"teacher_text": " a", "quantized_text": " b", "teacher_probability": 0.4}
    flip |= {"quantized_probability": 0.4, "quantized_probability_of_teacher": 0.3}
    curve = sorted(values(256), reverse=True)
    return {
        "layers": [
            layer | {"layer": i, "loss": {"start": 1, "curve": sorted(values(15))[::-1]}}
            for i in range(32)
        ],
        "experts": [
            {
                "layer": i,
                "tokens": (random.geometric(0.01, 64) - 1).tolist(),
                "routing_divergence": i / 99,
            }
            for i in range(32)
        ],
        "stability_lag": {"lag": list(range(256)), "teacher": curve, "quantized": curve},
        "mse_prob": {"step": list(range(256)), "mean": values(256), "first_flip": [0, None, 9]},
        "prior": dict.fromkeys(["weights", "frontier", "reliability"], values(256)),
        "trajectories": [{"prompt": "A", "teacher": decoded(), "quantized": decoded()}] * 8,
        "flip_details": [
            flip | {"prompt": i // 40, "step": i % 256, "position": i % 256} for i in range(1280)
        ],
    }


def test_a_large_job(page, own_daemon):
    own_daemon.upload_checkpoint("llada", MODELS / "tiny-llada")
    job = own_daemon.run(checkpoint="llada", method="rtn", evaluation=False)
    found = large_diagnostics()
    (own_daemon.data / "jobs" / job["id"] / "diagnostics.json").write_text(json.dumps(found))
    page.goto(f"{own_daemon.url}/#token={own_daemon.token}")
    press(page, "Jobs", "link")
    press(page, job["name"], "link")
    cells = rows_of(downloaded(page, "Tokens per expert as CSV"))[1:]
    assert [int(row[2]) for row in cells] == [
        n for layer in found["experts"] for n in layer["tokens"]
    ]
    look(page, "experts")
    press(page, "Decoding", "link")
    page.get_by_role("slider").fill("99")
    expect(page.locator(".masked")).to_have_count(2 * 156)
