import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import scans
import torch
from safetensors.torch import load_file, save_file
from support import REPOSITORY, TASKS, run_main, shape
from torch.testing import assert_close

import pointurrl
from pointurrl import InputError


def make_raw(batch, size):
    """Clouds in millimetres and off the origin, with two stray points each."""
    clouds = np.stack([shape(index, size) for index in range(batch)])
    clouds[:, :2] *= 30
    return (1000 * clouds + 300).astype(np.float32)


@pytest.mark.parametrize("task", TASKS)
def test_onnx_takes_raw_points_at_any_batch_size_and_point_count(stored, task):
    assert run_main("export", stored(task), "--output", "model.onnx") == 0
    model, session = pointurrl.load(stored(task)), onnxruntime.InferenceSession("model.onnx")
    assert session.get_inputs()[0].shape == ["batch", "points", 3]
    for batch, size in [(1, 60), (3, 777)]:
        raw = make_raw(batch, size)
        if model.preprocessing.block_size:
            (logits,) = session.run(None, {"preprocessed_points": raw / 1000})
            np.testing.assert_allclose(logits, model(torch.from_numpy(raw / 1000)).detach(), atol=1e-3)
        elif task == "semantic_segmenter":
            (logits,) = session.run(None, {"points": raw})
            assert np.equal(logits.argmax(axis=2), model.predict(raw))[:, 2:].mean() > 0.99
        elif task == "part_segmenter":
            (logits,) = session.run(None, {"points": raw, "categories": np.full(batch, 5)})
            labels = np.where(model.own_parts[5], logits, -np.inf).argmax(axis=2)
            assert np.equal(labels, model.predict(raw, 5))[:, 2:].mean() > 0.99
        else:
            found = session.run(None, {"points": raw})[0]
            with torch.no_grad():
                expected = next(
                    iter(model.compute_exported_outputs(torch.from_numpy(model.preprocess(raw))).values())
                ).numpy()
            if task == "completer":
                found = [model.normalize(cloud).frame.to_model(one) for cloud, one in zip(raw, found, strict=True)]
            np.testing.assert_allclose(found, expected, atol=1e-3)
    metadata = session.get_modelmeta().custom_metadata_map
    assert json.loads(metadata["class_names"]) == list(model.class_names)
    assert str(REPOSITORY).encode() not in Path("model.onnx").read_bytes()


def test_onnx_of_an_invariant_classifier_with_an_axis_colours_and_size():
    for number in range(36):
        scans.save(f"scans/{number % 2}/{number}.ply", (1 + number) * shape(number, 200), np.full((200, 3), 9 + number))
    words = "experiment=classify_folder", "data.root=scans", "data.up_axis=-z", "data.color=true", "data.size=true"
    model = pointurrl.train(*words, "trainer.max_epochs=1", "trainer.accelerator=cpu", "trainer.precision=32").model
    session = onnxruntime.InferenceSession(pointurrl.export(model, "model.onnx"))
    for size in (100, 3000):
        raw = np.dstack([make_raw(2, size) / 100, np.full((2, size, 3), 20, np.float32)])
        (logits,) = session.run(None, {"points": raw})
        np.testing.assert_allclose(torch.tensor(logits).softmax(1), model.predict_proba(raw), atol=2e-3)


@pytest.mark.parametrize("task", TASKS)
def test_safetensors_hold_the_whole_model_and_nothing_of_its_training(stored, task):
    model, again = pointurrl.load(stored(task)), pointurrl.load(pointurrl.export(stored(task), "model.safetensors"))
    assert (type(again), again.preprocessing, again.class_names) == (
        type(model),
        model.preprocessing,
        model.class_names,
    )
    kept = {
        name: tensor for name, tensor in model.state_dict().items() if not name.startswith("objectives.contrastive.")
    }
    assert_close(again.state_dict(), kept, atol=0, rtol=0)
    assert load_file("model.safetensors").keys() == kept.keys()


def test_a_cut_off_foreign_or_later_export_is_refused(stored):
    whole = pointurrl.export(stored("classifier"), "whole.safetensors").read_bytes()
    Path("cut.safetensors").write_bytes(whole[:-100])
    Path("later.safetensors").write_bytes(whole.replace(b'version\\": 4', b'version\\": 9'))
    save_file({"weight": torch.zeros(1)}, "foreign.safetensors")
    for name, cause in {"cut": "cannot be read", "later": "has format 9", "foreign": "holds another library's"}.items():
        with pytest.raises(InputError, match=rf"^{name}\.safetensors {cause}[^\n]*$"):
            pointurrl.load(f"{name}.safetensors")


def test_loading_from_a_hugging_face_repository(stored, tmp_path):
    content = pointurrl.export(stored("classifier"), "model.safetensors").read_bytes()

    class Hub(BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200 if self.path == "/lab/scans/resolve/v1/model.safetensors" else 404)
            for key, value in {"ETag": '"1"', "X-Repo-Commit": "a" * 40, "Content-Length": len(content)}.items():
                self.send_header(key, value)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(content)

    script = (
        "import pointurrl; print(type(pointurrl.load('hf://lab/scans@v1')).__name__); pointurrl.load('hf://lab/none')"
    )
    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path)}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", "NO_PROXY": "127.0.0.1"}
        result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
        server.shutdown()
    assert result.stdout == "Classifier\n", result.stderr
    assert "InputError: Could not download hf://lab/none" in result.stderr.splitlines()[-1]
