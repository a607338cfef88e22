"""Numbers that describe patches and pairs of patches, and that no rotation, shift or scaling changes.

Each is a product of vectors and tensors that turn with the cloud. Axes that the objects share enter the same products,
and are zero where they are unknown. V patches are visible, and the first J of them are the anchors of the pairs.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pointurrl.nn.encoder import Patches
from pointurrl.nn.moments import apply, outer, project_on_normal, to_unit_trace, trace

NUM_PATCH_VALUES, NUM_PAIR_VALUES = 142, 21


class _Geometry(NamedTuple):
    """The patches of clouds that are centred and have a root mean square radius of 1."""

    places: Tensor
    """(B, V, 3)"""
    spread: Tensor
    """(B, V, 3, 3): each patch's covariance, of unit trace"""
    normal: Tensor
    """(B, V, 3, 3): the projection on its normal"""
    bulge: Tensor
    """(B, V, 3): along the normal, towards the side that the patch curves to"""
    pull: Tensor
    """(B, V, 3): towards the mean of the patches round it"""
    tensors: Tensor
    """(B, V, 5, 9), without their traces: `normal`, `spread`, the same of the surroundings, and the place's square"""
    scalars: Tensor
    """(B, V, 4): the size and the roughness of the patch and of its surroundings"""
    moments: Tensor
    """(B, 3, 3): the whole cloud's covariance"""
    squared_distances: Tensor
    """(B, V, V)"""


def weigh_points(patches: Patches) -> Tensor:
    """Weigh each patch's points (B, V, K, 1) by a bell of one width for a whole cloud, whose density may vary."""
    squares = patches.points[..., :3].square().sum(dim=3, keepdim=True)
    reach = squares.amax(dim=2, keepdim=True).sqrt().mean(dim=1, keepdim=True)
    weights = (-2.5 * squares / (reach.square() + 1e-12)).exp() + 1e-3
    return weights / weights.sum(dim=2, keepdim=True)


def _without_trace(tensors: Tensor) -> Tensor:
    return (tensors - trace(tensors)[..., None, None] / 3 * torch.eye(3, device=tensors.device)).flatten(-2)


def _measure(patches: Patches, weights: Tensor) -> _Geometry:
    offsets, identity = patches.points[..., :3], torch.eye(3, device=weights.device)
    shifts = (offsets * weights).sum(dim=2)
    deviations = offsets - shifts[:, :, None]
    covariances, places = (deviations * weights).mT @ deviations, patches.centers + shifts
    places = places - places.mean(dim=1, keepdim=True)
    scale = (trace(outer(places, places) + covariances).mean(dim=1)[:, None, None] + 1e-12).sqrt()
    places, shifts, covariances = places / scale, shifts / scale, covariances / scale[..., None].square()
    squares, size = outer(places, places), trace(covariances)[..., None] + 1e-5
    spread = to_unit_trace(covariances + 1e-8 * identity)
    normal = project_on_normal(spread)

    lengths = trace(squares)[..., None]
    squared_distances = (lengths + lengths.mT - 2 * places @ places.mT).clamp_min(0)
    nearness = (-4 * squared_distances).softmax(dim=2)
    means = nearness @ places
    around = (nearness @ (squares + covariances).flatten(2)).unflatten(2, (3, 3)) - outer(means, means)
    wide_spread = to_unit_trace(around + 1e-5 * identity)
    wide_normal = project_on_normal(wide_spread)
    tensors = _without_trace(
        torch.stack([normal, spread, wide_normal, wide_spread, squares / (lengths[..., None] + 0.3)], 2)
    )
    roughness = torch.stack([(spread * normal).sum(dim=(2, 3)), (wide_spread * wide_normal).sum(dim=(2, 3))], dim=2)
    scalars = [
        size.log() + 3,
        (trace(around)[..., None].abs() + 1e-4).log() + 2,
        0.7 * (roughness.abs() + 1e-3).log() + 1.5,
    ]
    bulge, moments = 3 * apply(normal, shifts / size.sqrt()), (squares + covariances).mean(dim=1)
    return _Geometry(
        places,
        spread,
        normal,
        bulge,
        4 * (means - places),
        tensors,
        torch.cat(scalars, dim=2),
        moments,
        squared_distances,
    )


def _list_products(values: Tensor) -> Tensor:
    """Give the distinct inner products among `values` (B, V, n, C)."""
    rows, columns = torch.triu_indices(values.shape[2], values.shape[2], device=values.device)
    return (values @ values.mT).flatten(2)[..., rows * values.shape[2] + columns]


def _describe_patches(shape: _Geometry, axes: Tensor) -> Tensor:
    places, (side, up, front) = shape.places, axes.unbind(1)
    # Powers of the cloud's covariance tend to projections on its longest and its thinnest axis, without their jumps.
    longest, thinnest = to_unit_trace(shape.moments @ shape.moments), project_on_normal(shape.moments)
    flatness = (shape.moments * thinnest).sum(dim=(1, 2))[:, None]
    longest, thinnest = to_unit_trace(longest @ longest), to_unit_trace(thinnest @ thinnest)
    skew = 3 * (places * places.square().sum(dim=2, keepdim=True)).mean(dim=1)
    heading = outer(side, side) - outer(front, front), outer(side, front) + outer(front, side)
    tensors = _without_trace(
        torch.stack([shape.moments, longest, thinnest, 2 * shape.normal.mean(dim=1), outer(up, up), *heading], dim=1)
    )
    vectors = torch.stack([skew, apply(longest, skew), 2 * apply(thinnest, skew), up, side, front], dim=1)
    outward = apply(shape.normal, places)
    own_vectors = torch.stack([places, shape.bulge, shape.pull, 1.5 * outward], dim=2)
    identity = torch.eye(3, device=places.device).expand_as(longest)
    projections = torch.stack([longest, thinnest, identity - longest - thinnest, identity], dim=1).flatten(2)
    whole = [
        2 * (tensors[:, :4] @ tensors.mT).flatten(1),
        0.5 * (vectors[:, :3] @ vectors.mT).flatten(1),
        axes[:, 1:].square().sum(dim=2),
        0.5 * (flatness.abs() + 1e-3).log() + 1,
    ]
    values = [
        2 * _list_products(shape.tensors),
        _list_products(own_vectors),
        2 * (shape.tensors.flatten(1, 2) @ tensors.mT).unflatten(1, (-1, 5)).flatten(2),
        (own_vectors.flatten(1, 2) @ vectors.mT).unflatten(1, (-1, 4)).flatten(2),
        1.5 * ((outer(places, places).flatten(2) @ projections.mT).abs() + 1e-3).sqrt() - 1,
        shape.scalars,
        # The one number that a mirror reverses, so that training can tell left from right.
        (places * torch.linalg.cross(outward, places @ longest)).sum(dim=2, keepdim=True),
        torch.cat(whole, dim=1)[:, None].expand(-1, places.shape[1], -1),
    ]
    return torch.cat(values, dim=2)


def _describe_pairs(shape: _Geometry, up: Tensor, num_anchors: int) -> Tensor:
    places, squares = shape.places, shape.squared_distances[:, :, :num_anchors]
    distances = (squares + 1e-4).sqrt()
    inverse = distances.reciprocal()
    # A form in the offset between two patches is a product of one's coefficients and the other's powers.
    powers = torch.cat([outer(places, places).flatten(2), places, torch.ones_like(places[..., :1])], dim=2)

    def pair(first: Tensor, second: Tensor) -> Tensor:
        return first @ second[:, :num_anchors].mT

    def square_along(tensors: Tensor) -> list[Tensor]:
        """Compute dᵀ M d for the offset d, with the patch's tensor M and with the anchor's."""
        turned = apply(tensors, places)
        coefficients = torch.cat([tensors.flatten(2), -2 * turned, (turned * places).sum(dim=2, keepdim=True)], dim=2)
        return [pair(coefficients, powers).clamp_min(0), pair(powers, coefficients).clamp_min(0)]

    def along(vectors: Tensor) -> list[Tensor]:
        """Compute the offset along the patch's vector, and the way back along the anchor's."""
        coefficients = torch.cat([vectors, -(vectors * places).sum(dim=2, keepdim=True)], dim=2)
        return [pair(coefficients, powers[..., 9:]), pair(powers[..., 9:], coefficients)]

    heights = [(some + 1e-4).sqrt() for some in square_along(shape.normal)]
    rise = along(up[:, None].expand_as(places))[0]
    values = [
        distances - 1.2,
        2 * (-6 * squares).exp(),
        *(1.5 * some - 0.7 for some in heights),
        *(2 * some * inverse - 1 for some in heights),
        *(2 * some * inverse.square() - 0.6 for some in square_along(shape.spread)),
        *(pair(2 * some, some) for some in shape.tensors[:, :, :3].unbind(2)),
        *(some * inverse for some in (*along(shape.bulge), *along(shape.pull), along(places)[0])),
        rise,
        rise.abs(),
        pair(places, places),
        pair(shape.pull, shape.pull),
        torch.ones_like(rise),  # For a bias.
    ]
    return torch.stack(values, dim=1)


def compute_invariants(patches: Patches, weights: Tensor, axes: Tensor, num_anchors: int) -> tuple[Tensor, Tensor]:
    """Describe each patch (B, V, NUM_PATCH_VALUES), and each with each anchor (B, NUM_PAIR_VALUES, V, J).

    The constants bring each value to a spread of about 1.

    Args:
        weights: Those of `weigh_points`.
        axes: (B, 3, 3): each cloud's x, y (up) and z, with zeros for those that are unknown.
    """
    shape = _measure(patches, weights)
    return _describe_patches(shape, axes), _describe_pairs(shape, axes[:, 1], num_anchors)
