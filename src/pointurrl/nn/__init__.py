"""Network parts. Shapes: B clouds, N points, G patches, K points per patch, D width; in a mask, True is hidden."""

from pointurrl.nn.decoder import PatchDecoder
from pointurrl.nn.embedder import PatchEmbedder
from pointurrl.nn.encoder import Encoder, Encoding, Patches
from pointurrl.nn.heads import SegmentationHead, classification_head
from pointurrl.nn.masking import Masking
from pointurrl.nn.point_encoder import PointEncoder

__all__ = [
    "Encoder",
    "Encoding",
    "Masking",
    "PatchDecoder",
    "PatchEmbedder",
    "Patches",
    "PointEncoder",
    "SegmentationHead",
    "classification_head",
]
