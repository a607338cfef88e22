import subprocess
import sys
from io import BytesIO
from pathlib import Path

import numpy as np
import scans
from PIL import Image
from support import run_main, shape

from pointurrl.plots.sheet import draw_views


def test_inspect_tells_what_was_read_and_what_was_not(capsys):
    xyz = np.vstack([np.random.default_rng(0).random((98, 3)) * [1, 2, 4], [[np.nan] * 3, [0, 0, 900]]])
    scans.save("d/a.csv", xyz, labels=np.arange(100) % 3 - 1), scans.save_box("d/b.stl")
    np.savetxt("d/c.txt", np.column_stack([np.arange(500) % 7, shape(0)]))
    Path("d/photo.jpg").write_text("x")
    assert run_main("inspect", "d") == 1
    out, err = capsys.readouterr()
    for text in (
        "points:  99\n",
        "columns: x, y, z; also label",
        "0 (33), 1 (32), no label (34)",
        "1 without finite",
    ):
        assert text in out
    assert all(text in out for text in ("strays:  1 far", "z -1.5 to 1.5 (3)", "mesh of 36 vertices", "photo.jpg"))
    assert out.endswith(
        "Passed over: 1 file with the suffix .jpg; 1 file that cannot be used; 1 point without finite coordinates.\n"
    )
    assert run_main("inspect", "d/c.txt", "--columns", "2,3,4") == 0
    assert "columns: column2, column3, column4; also column1" in capsys.readouterr().out + err


def test_the_page_needs_no_torch_keeps_names_as_text_and_replaces_only_itself():
    scans.save("d/<b>a.ply", shape(0))
    script = "import sys, pointurrl.cli.main as m\ntry: m.main()\nfinally: print('torch' in sys.modules)"
    result = subprocess.run(
        [sys.executable, "-c", script, "inspect", "d", "-o", "d/a.html"], capture_output=True, text=True
    )
    assert (result.returncode, result.stdout[-6:]) == (0, "False\n"), result.stderr
    page = Path("d/a.html").read_text()
    assert (page.count("<img"), "d/&lt;b&gt;a.ply" in page) == (3, True)
    assert run_main("inspect", "d", "-o", "d/a.html") == 0
    assert run_main("inspect", scans.save("b.ply", shape(1)), "-o", "d/a.html") == 2


def test_a_tall_object_stands_in_the_view_of_its_up_axis():
    views = draw_views(np.random.default_rng(0).random((5000, 3)) * [1, 1, 5])
    sizes = [np.ptp(np.argwhere(np.asarray(Image.open(BytesIO(view)))), axis=0) for view in views]
    assert [round(height / width) for height, width in sizes] == [1, 5, 0]
