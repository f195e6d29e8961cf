"""Pictures of a batch's graphs, or of the neighbourhoods of its nodes."""

import colorsys
from collections.abc import Mapping
from itertools import pairwise

import numpy as np
from PIL import Image, ImageDraw
from torch import Tensor

_MOST_PICTURES, _MOST_NODES = 64, 64
#: A picture is drawn at twice its size, for smooth lines.
_SIDE, _MARGIN = 192, 16
_LAYOUT_STEPS = 30
_HOPS_SHOWN = 2
_GOLDEN_RATIO = 0.618


def draw_samples(batch: Mapping[str, Tensor]) -> list[np.ndarray]:
    """A node's colour stands for its largest feature. One that is the sample has a ring."""
    edge_index, features = batch["edge_index"].cpu().numpy(), batch["x"].cpu().numpy()
    has_centres = "centres" in batch
    if has_centres:
        centres = batch["centres"].cpu().numpy()[:_MOST_PICTURES]
        samples = [_around(centre, edge_index, _HOPS_SHOWN) for centre in centres]
    else:
        ptr = batch["ptr"].cpu().numpy()[: _MOST_PICTURES + 1]
        samples = [
            np.arange(start, stop) if stop - start <= _MOST_NODES else _around(start, edge_index)
            for start, stop in pairwise(ptr)
        ]
    return [
        _picture(_links_among(nodes, edge_index), features[nodes].argmax(axis=1), has_centres)
        for nodes in samples
    ]


def _around(centre: int, edge_index: np.ndarray, hops: int = _MOST_NODES) -> np.ndarray:
    """The nearest nodes, the centre first."""
    nodes = np.array([centre])
    for _ in range(hops):
        further = np.setdiff1d(edge_index[0, np.isin(edge_index[1], nodes)], nodes)
        nodes = np.concatenate([nodes, further])
        if not len(further) or len(nodes) >= _MOST_NODES:
            break
    return nodes[:_MOST_NODES]


def _links_among(nodes: np.ndarray, edge_index: np.ndarray) -> np.ndarray:
    """A symmetric matrix that is true where two of the nodes share an edge."""
    inner = edge_index[:, np.isin(edge_index, nodes).all(axis=0)]
    order = np.argsort(nodes)
    sources, targets = order[np.searchsorted(nodes, inner, sorter=order)]
    links = np.zeros((len(nodes), len(nodes)), bool)
    links[sources, targets] = links[targets, sources] = True
    return links


def _layout(links: np.ndarray) -> np.ndarray:
    """Places from 0 to 1 whose distances follow the hops between nodes, by stress majorisation."""
    count = len(links)
    hops = np.where(links, 1, np.inf)
    np.fill_diagonal(hops, 0)
    for via in range(count):
        hops = np.minimum(hops, hops[:, via, None] + hops[via])
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    # Classical scaling gives the start, and a little noise parts the nodes that it puts together.
    centring = np.eye(count) - 1 / count
    values, vectors = np.linalg.eigh(-centring @ hops**2 @ centring / 2)
    places = np.random.default_rng(0).normal(0, 0.1, (count, 2))
    places += vectors[:, -2:] * np.sqrt(values[-2:].clip(0))
    weights = (1 - np.eye(count)) / np.maximum(hops, 1) ** 2
    for _ in range(_LAYOUT_STEPS if count > 1 else 0):
        offsets = places[:, None] - places
        distances = np.maximum(np.linalg.norm(offsets, axis=2), 1e-6)
        wanted = places + offsets * (hops / distances)[..., None]
        places = (weights[..., None] * wanted).sum(axis=1) / weights.sum(axis=1, keepdims=True)
    places -= (places.min(axis=0) + places.max(axis=0)) / 2
    return 0.5 + places / max(np.ptp(places, axis=0).max(), 2)


def _picture(links: np.ndarray, kinds: np.ndarray, has_centre: bool) -> np.ndarray:
    places = 2 * (_MARGIN + _layout(links) * (_SIDE - 2 * _MARGIN))
    image = Image.new("RGB", (2 * _SIDE, 2 * _SIDE), "white")
    pen = ImageDraw.Draw(image)
    for source, target in np.argwhere(np.triu(links)):
        pen.line([*places[source], *places[target]], fill="#999999", width=3)
    radius = 11 if len(places) < _MOST_NODES / 2 else 8
    for place, kind in zip(places, kinds, strict=True):
        color = colorsys.hsv_to_rgb((0.6 + kind * _GOLDEN_RATIO) % 1, 0.65, 0.85)
        red, green, blue = (round(255 * share) for share in color)
        pen.ellipse([*(place - radius), *(place + radius)], fill=(red, green, blue))
    if has_centre:
        ring = radius + 7
        pen.ellipse([*(places[0] - ring), *(places[0] + ring)], outline="black", width=4)
    return np.asarray(image.reduce(2), np.float32).transpose(2, 0, 1) / 255
