from pathlib import Path

import numpy as np
import scans
from support import SMALL, shape

import pointurrl
from pointurrl import plots

NAME = "<script>alert(1)"
PIXELS = "canvas => canvas.toDataURL()"
PAINTED = "canvas => canvas.getContext('2d').getImageData(0, 0, 480, 480).data.some(Boolean)"


def test_the_report_opens_offline_and_keeps_names_as_text(page):
    root = scans.objects(Path("scans"), "{name}/{split}")
    (root / "bowl").rename(root / NAME)
    (root / "shelf").rename(root / "=1+1")
    run = pointurrl.train("experiment=classify_folder", "data.root=scans", *SMALL, "trainer.max_epochs=2")
    page.goto((run.folder / "report.html").resolve().as_uri())
    headings = " ".join(page.locator("h2").all_inner_texts())
    assert all(word in headings for word in ("Scores", "Training", "Confusion matrix", "Embedding map", "Settings"))
    assert page.locator("h3", has_text=f"{NAME}/test/bowl").count() == 2
    assert all(image.evaluate("image => image.naturalWidth") for image in page.locator("img").all())
    assert [canvas.evaluate(PAINTED) for canvas in page.locator("canvas").all()] == [True] * 6
    assert "\n'=1+1," in (run.folder / "confusion_matrix.csv").read_text()


def test_a_row_of_views_turns_together(page):
    clouds = [shape(0) + scans.MAP_OFFSET, shape(5, 30_000)]
    labels = [(cloud[:, 1] > cloud[:, 1].mean()).astype(int) for cloud in clouds]
    gallery = plots.segmentations_3d(clouds, labels, ["low", NAME], ["a", "b"], truths=[-some for some in labels])
    page.set_content(gallery._repr_html_())  # As in a notebook.
    frame = page.frame_locator("iframe")
    canvases = [frame.locator("canvas").nth(index) for index in range(4)]
    canvases[3].hover()
    assert frame.locator(".legend span").all_inner_texts() == ["no label", "low", NAME]
    before = [canvas.evaluate(PIXELS) for canvas in canvases]
    canvases[0].drag_to(canvases[0], source_position={"x": 50, "y": 50}, target_position={"x": 150, "y": 80}, steps=3)
    changed = np.not_equal(before, [canvas.evaluate(PIXELS) for canvas in canvases])
    assert changed.tolist() == [True, True, False, False]
