import pytest
from nbclient import NotebookClient
from nbformat import read
from support import REPOSITORY, SMALL

NOTEBOOKS = sorted((REPOSITORY / "notebooks").glob("*.ipynb"))


def with_settings(path, words):
    notebook = read(path, 4)
    cells = [cell for cell in notebook.cells if cell.source.endswith("settings = []")]
    assert len(cells) == ("pointurrl.train(" in path.read_text())
    for cell in cells:
        cell.source = f"settings = {words}"
    return notebook


@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_runs_with_a_small_model(path):
    limits = ["data.num_points=128", "trainer.limit_train_batches=2", "trainer.limit_test_batches=1"]
    cells = with_settings(path, SMALL + limits).cells
    exec("\n".join(cell.source for cell in cells if cell.cell_type == "code").replace("%matplotlib inline", ""), {})


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_each_notebook_runs_whole_in_a_kernel(path):
    notebook = NotebookClient(with_settings(path, []), timeout=3600).execute()
    shown = [output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", [])]
    for marker, kind in {"_3d(": "text/html", "plots.tsne": "image/png"}.items():
        assert marker not in path.read_text() or any(kind in data for data in shown)
