"""What an earlier release stored must open in every later one, with the same outputs. Never remake these files."""

import json

import numpy as np
import pytest
import torch
from support import STORED, TASKS

import pointurrl


def outputs_of(model, cloud):
    results = {"embed": model.embed(cloud)}
    if isinstance(model, pointurrl.Pretrainer):
        results["reconstruct"] = model.reconstruct(cloud).points
    elif isinstance(model, pointurrl.Completer):
        results["complete"] = model.complete(cloud, 150)
    elif isinstance(model, pointurrl.Classifier):
        results["predict_proba"] = model.predict_proba(cloud)
    else:
        categories = [torch.tensor([5])] if isinstance(model, pointurrl.PartSegmenter) else []
        results["logits"] = model(torch.from_numpy(model.preprocess(cloud)), *categories).detach().numpy()[0, :4]
    return results


FORMAT_1 = [*(f"{task}.ckpt" for task in TASKS), "completer.safetensors"]
FORMAT_2 = ["tuned_pretrainer.ckpt", "tuned_classifier.ckpt"]


@pytest.mark.parametrize("name", FORMAT_1 + FORMAT_2)
def test_a_stored_model_gives_the_same_outputs(name):
    outputs = STORED / ("outputs.json" if name in FORMAT_1 else "outputs_2.json")
    expected = json.loads(outputs.read_text())[name.partition(".")[0]]
    found = outputs_of(pointurrl.load(STORED / name), np.load(STORED / "cloud.npy"))
    assert found.keys() == expected.keys()
    for verb, values in found.items():
        np.testing.assert_allclose(values, expected[verb], atol=2e-4, err_msg=verb)


@pytest.mark.parametrize(("name", "model"), [("index.npz", STORED / "classifier.ckpt"), ("index_default.npz", None)])
def test_a_stored_index_is_searched(name, model):
    (match,) = pointurrl.search(STORED / "cloud.npy", STORED / name, model)
    assert match == ("cloud.npy", pytest.approx(1, abs=1e-3), True)
