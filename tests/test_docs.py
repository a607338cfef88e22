import re
import shlex
import shutil
from pathlib import Path

import layouts
import pytest
import scans
from support import REPOSITORY, SMALL, command, run_main, shape

import pointurrl
from pointurrl.cli.main import _parser
from pointurrl.training.settings.composing import compose_config, get_value, parse

PAGES = [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]
DATASETS = {
    "MODELNET": layouts.modelnet_hdf5,
    "SHAPENET": layouts.shapenet55,
    "SCANOBJECTNN": layouts.scanobjectnn,
    "SHAPENETPART": layouts.shapenetpart_text,
    "S3DIS": layouts.s3dis_arrays,
}


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    lines = "".join(blocks(page, "bash")).replace("\\\n", "").splitlines()
    return [shlex.split(line, comments=True) for line in lines if line.startswith("pointurrl")]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_commands_use_real_keys(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target
    for program, *words in commands(page):
        if program == "pointurrl":
            assert _parser().parse_args(words)
        else:
            overrides = parse([word for word in words if word != "-m"], sweep=True)
            assert compose_config([override for override in overrides if not override.is_sweep_override()])


@pytest.mark.slow
def test_the_python_examples_run(capsys):
    exec("".join(blocks(REPOSITORY / "docs/python.md", "python")), {})
    assert "(2048, 3) 1408" in capsys.readouterr().out


def run_example(program, *words):
    """As it stands, but with a small model and generated data in each dataset's layout."""
    if program == "pointurrl":
        assert run_main(*words, *["--overwrite"] * ("--output" in words)) == 0, words
    elif words[0].startswith("resume="):
        pointurrl.train(*words)
    elif not any("slurm" in word for word in words):  # tests/test_clusters.py runs its local counterpart.
        shutil.rmtree(get_value("output_dir", parse(set(words) - {"-m"}, sweep=True)) or "none", ignore_errors=True)
        given = [word for word in words if not word.startswith(("trainer.max_epochs", "data.test", "data.batch_size"))]
        given = [word.replace("seed=0,1,2", "seed=0") for word in given]
        given += [word for word in SMALL if "lidar" not in words[0] or word.startswith("trainer.")]
        given += ["data.crops_per_epoch=4", "trainer.limit_test_batches=1"] if "lidar" in words[0] else []
        given += ["data.num_train=48", "data.num_test=16"] if words[0].endswith("_default") else []
        if "-m" in words:
            assert (result := command(program, *given)).returncode == 0, result.stderr
        else:
            pointurrl.train(*given)


@pytest.mark.slow
def test_the_examples_of_every_other_page_run():
    files = pointurrl.find_point_files(scans.objects(Path("scans")))
    Path("labels.csv").write_text("".join(["path,label\n", *(f"{path.name},{path.parent.name}\n" for path in files)]))
    scans.save("query.ply", shape(0)), scans.tiles(Path("TILES"), 2)
    for name, layout in DATASETS.items():
        layout(Path(name))
    for page in sorted(PAGES, key=lambda page: page.stem not in ("README", "results")):  # Others use their runs.
        for words in commands(page):
            run_example(*words)
        if page.stem != "python":
            exec("".join(blocks(page, "python")), {})
