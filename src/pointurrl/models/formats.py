"""The format of checkpoints and exports, and the migrations from earlier ones."""

import re
from typing import Any

from pointurrl.rebuilding import TARGET

FORMAT_VERSION = 4
"""Raise it when a stored name is added. When one changes, extend `upgrade_checkpoint` too."""
# Where the parts of a Pretrainer were before format 3.
_OBJECTIVES = {"decoder": "reconstruction.decoder", "moco": "contrastive", "field": "field", "redundancy": "redundancy"}


def upgrade_checkpoint(checkpoint: dict[str, Any]) -> None:
    """Bring the contents of an earlier checkpoint to today's layout, in place. It keeps its version number."""
    description = checkpoint["pointurrl"]
    if "encoder" in description:
        return
    task, arguments = description["task"], checkpoint["hyper_parameters"]
    encoder = arguments.get("encoder", {})
    init = "pytorch" if encoder.get("positions") == "fourier" else "point_mae"
    arguments["encoder"] = description["encoder"] = {TARGET: "pointurrl.nn.PointEncoder"} | encoder | {"init": init}
    description["task"] = f"pointurrl.models.{task}"
    description["needs_its_poses"] = task not in ("Pretrainer", "PointModel")
    if encoder.get("num_features") == 3:
        description["preprocessing"]["features"] = {"names": ["color"]}
    if task == "Pretrainer":
        moved = re.compile(rf"^({'|'.join(_OBJECTIVES)})(?=\.)")
        checkpoint["state_dict"] = {
            moved.sub(lambda found: f"objectives.{_OBJECTIVES[found[1]]}", name): tensor
            for name, tensor in checkpoint["state_dict"].items()
        }
    # A model knew only its own files, by the digests in its split.
    split = checkpoint.get("split") or {"train": [], "val": [], "digests": {}}
    description["trained_on"] = {
        split["digests"][name]: part == "train" and task in ("Classifier", "SemanticSegmenter")
        for part in ("val", "train")
        for name in split[part]
        if name in split["digests"]
    }
