"""Files and folders in, files out: what the `pointurrl` command does. One bad file costs no other's result."""

from typing import TYPE_CHECKING

from pointurrl.lazy import export_lazily

# Inspecting files needs no torch.
_MODULES = {
    "clouds": ("complete", "reconstruct"),
    "exploration": ("Exploration", "explore"),
    "index": ("embed",),
    "index_file": ("Index",),
    "inspection": ("inspect",),
    "predictions": ("predict",),
    "retrieval": ("Match", "search"),
    "stream": ("Outcome",),
}
__getattr__ = export_lazily(__name__, _MODULES)
__all__ = [
    "Exploration",
    "Index",
    "Match",
    "Outcome",
    "complete",
    "embed",
    "explore",
    "inspect",
    "predict",
    "reconstruct",
    "search",
]

if TYPE_CHECKING:
    from pointurrl.workflows.clouds import complete, reconstruct
    from pointurrl.workflows.exploration import Exploration, explore
    from pointurrl.workflows.index import embed
    from pointurrl.workflows.index_file import Index
    from pointurrl.workflows.inspection import inspect
    from pointurrl.workflows.predictions import predict
    from pointurrl.workflows.retrieval import Match, search
    from pointurrl.workflows.stream import Outcome
