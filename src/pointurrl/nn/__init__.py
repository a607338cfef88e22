"""Network parts. Shapes: B clouds, N points, G patches, K points per patch, D width; in a mask, True is hidden."""

from pointurrl.nn.decoder import PatchDecoder
from pointurrl.nn.embedder import PatchEmbedder
from pointurrl.nn.encoder import Encoder, Encoding, Patches
from pointurrl.nn.heads import SegmentationHead, classification_head
from pointurrl.nn.invariant_encoder import InvariantEncoder
from pointurrl.nn.masking import Masking
from pointurrl.nn.point_encoder import PointEncoder
from pointurrl.nn.scene_encoder import SceneEncoder

__all__ = [
    "Encoder",
    "Encoding",
    "InvariantEncoder",
    "Masking",
    "PatchDecoder",
    "PatchEmbedder",
    "Patches",
    "PointEncoder",
    "SceneEncoder",
    "SegmentationHead",
    "classification_head",
]
