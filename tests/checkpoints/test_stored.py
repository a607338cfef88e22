"""What an earlier release stored must open in every later one, with the same outputs. Never remake these files."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from support import PRETRAIN, STORED, TASKS

import pointurrl
from pointurrl.nn import PatchEmbedder


def outputs_of(model, cloud):
    if isinstance(model, pointurrl.models.TileSegmenter):
        return {"confidence": model.predict_with_confidence(model.normalize(cloud))[1][:8]}
    results = {"embed": model.embed(cloud)}
    if getattr(model, "familiarity", None):
        results["novelty"] = np.log(model.measure_novelty(cloud)) / 10
    if isinstance(model, pointurrl.Regressor):
        results["predict"] = model.predict(cloud)
    elif isinstance(model, pointurrl.Pretrainer):
        results["reconstruct"] = model.reconstruct(cloud).points
    elif isinstance(model, pointurrl.Completer):
        results["complete"] = model.complete(cloud, 150)
    elif isinstance(model, pointurrl.Classifier):
        results["predict_proba"] = model.predict_proba(cloud)
    else:
        categories = [torch.tensor([5])] if isinstance(model, pointurrl.PartSegmenter) else []
        results["logits"] = model(torch.from_numpy(model.preprocess(cloud)), *categories).detach().numpy()[0, :4]
    return results


# The models of each format, by the file with their outputs.
FORMATS = {
    "outputs.json": [*(f"{task}.ckpt" for task in TASKS), "completer.safetensors"],
    "outputs_2.json": ["tuned_pretrainer.ckpt", "tuned_classifier.ckpt"],
    "outputs_3.json": ["objectives_pretrainer.ckpt", "objectives_pretrainer.safetensors"],
    "outputs_4.json": [f"{name}.safetensors" for name in ("invariant_classifier", "regressor", "tile_segmenter")],
}


@pytest.mark.parametrize(("outputs", "name"), [(outputs, name) for outputs in FORMATS for name in FORMATS[outputs]])
def test_a_stored_model_gives_the_same_outputs(outputs, name):
    expected = json.loads((STORED / outputs).read_text())[name.partition(".")[0]]
    found = outputs_of(pointurrl.load(STORED / name), np.load(STORED / "cloud.npy"))
    assert found.keys() == expected.keys()
    for verb, values in found.items():
        np.testing.assert_allclose(values, expected[verb], atol=2e-4, err_msg=verb)


@pytest.mark.parametrize(
    ("name", "model"),
    [
        ("index.npz", STORED / "classifier.ckpt"),
        ("index_default.npz", None),
        ("index_2.npz", None),
        ("index_3.npz", None),
    ],
)
def test_a_stored_index_is_searched(name, model):
    (match,) = pointurrl.search(STORED / "cloud.npy", STORED / name, model)
    # From format 2 on, it finds its files beside itself, after both have moved.
    path = str(STORED / "cloud.npy") if name in ("index_2.npz", "index_3.npz") else "cloud.npy"
    assert match == (path, pytest.approx(1, abs=1e-3), True)


@pytest.mark.parametrize("name", sorted(path.name for path in STORED.glob("*.ckpt")))
@pytest.mark.filterwarnings("ignore:.*stripped of its optimiser")
def test_a_stored_run_resumes(name):
    checkpoint = torch.load(STORED / name)
    Path("run").mkdir()
    shutil.copy(STORED / name, "run/last.ckpt")
    Path("run/config.yaml").write_text(yaml.safe_dump(checkpoint["config"]))
    before, steps = pointurrl.load("run").state_dict(), checkpoint["global_step"]
    # The generated shapes may round differently on another machine.
    run = pointurrl.train(
        "resume=run", "trainer.max_epochs=5", f"trainer.max_steps={steps + 1}", "allow_changed_data=true"
    )
    assert torch.load(run.checkpoint)["global_step"] == steps + 1
    moved = [(before[name] - parameter).abs().max() for name, parameter in run.model.named_parameters()]
    assert 0 < max(moved) < 0.05


@pytest.mark.parametrize("recipe", ["paper", "tuned"])
def test_a_recipe_gives_the_losses_of_0_2_0(recipe, monkeypatch):
    """Release 0.2.0 made losses.json in the same way, without the two things that differ between CPUs.

    Those are the draws of stochastic depth, and the gradients of the biases before a BatchNorm. These are zero but for
    rounding, which AdamW would blow up to whole steps.
    """
    build = PatchEmbedder.__init__

    def build_with_exact_gradients(embedder, *sizes):
        build(embedder, *sizes)
        for layer in (embedder.lift, embedder.widen, embedder.mix):
            layer.bias.register_hook(torch.zeros_like)

    monkeypatch.setattr(PatchEmbedder, "__init__", build_with_exact_gradients)
    words = f"recipe={recipe}", "encoder.drop_path=0.0", "trainer.max_epochs=300", "trainer.max_steps=20"
    run = pointurrl.train(*PRETRAIN[:-1], *words, "trainer.log_every_n_steps=1", "trainer.limit_test_batches=0")
    losses = list(pointurrl.training.read_history(run.folder)["train/step_loss"].values())
    np.testing.assert_allclose(losses, json.loads((STORED / "losses.json").read_text())[recipe], rtol=1e-4)
