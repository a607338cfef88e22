"""Files and folders in, files out: what the `pointurrl` command does. One bad file costs no other's result."""

from pointurrl.workflows.clouds import complete, reconstruct
from pointurrl.workflows.index import Index, Match, embed, search
from pointurrl.workflows.predictions import predict
from pointurrl.workflows.stream import Outcome

__all__ = ["Index", "Match", "Outcome", "complete", "embed", "predict", "reconstruct", "search"]
