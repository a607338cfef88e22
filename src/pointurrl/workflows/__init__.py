"""Files and folders in, files out: what the `pointurrl` command does. One bad file costs no other's result."""

from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

# Inspecting files needs no torch.
_MODULES = {
    "clouds": ("complete", "reconstruct"),
    "index": ("Match", "embed", "search"),
    "index_file": ("Index",),
    "inspection": ("inspect",),
    "predictions": ("predict",),
    "stream": ("Outcome",),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = ["Index", "Match", "Outcome", "complete", "embed", "inspect", "predict", "reconstruct", "search"]

if TYPE_CHECKING:
    from pointurrl.workflows.clouds import complete, reconstruct
    from pointurrl.workflows.index import Match, embed, search
    from pointurrl.workflows.index_file import Index
    from pointurrl.workflows.inspection import inspect
    from pointurrl.workflows.predictions import predict
    from pointurrl.workflows.stream import Outcome
