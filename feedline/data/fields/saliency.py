"""Where in a picture a model looks: by the activations of its last layer, or by occlusion."""

import math
from collections.abc import Callable
from typing import Any

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

#: Given a batch of N x C x H x W images, a number for each.
Score = Callable[[Tensor], Tensor]
#: Up to this size, occlusion is cheap, and finer than a last layer with a few cells.
SMALL_PIXELS = 96 * 96
#: Occlusion cuts each side into this many cells, and hides squares of two by two.
_CELLS, _CELLS_IF_SMALL = 7, 12
_PIXELS_AT_ONCE = 2**18
_BLUR_SHARE = 1 / 9
_FEWEST_LAYER_CELLS = 4
#: A transformer puts a class token, and perhaps registers, before those of the patches.
_MOST_EXTRA_TOKENS = 8
#: A patch at the upper right must change a layer there this much more than in another corner.
_LEAST_CONTRAST = 1.2


@torch.no_grad()
def occlusion(image: Tensor, score: Score) -> np.ndarray:
    """For each pixel, how far the score falls when the squares around it are blurred away."""
    pixels, size = image.cpu().contiguous().numpy(), image.shape[1:]
    deviation = _BLUR_SHARE * math.sqrt(size.numel())
    blurred = np.stack([cv2.GaussianBlur(band, (0, 0), deviation) for band in pixels])
    # Blurring alone would leave the colour of a large object in its place.
    blank = image.new_tensor((blurred + pixels.mean((1, 2), keepdims=True)) / 2)
    cells = _CELLS_IF_SMALL if size.numel() <= SMALL_PIXELS else _CELLS
    # Squares reach over the edge. Otherwise fewer would cover the rim, and draw the heat there.
    squares = torch.zeros((cells + 1) ** 2, 1, cells, cells)
    for square, (row, column) in zip(squares, np.ndindex(cells + 1, cells + 1), strict=True):
        square[:, max(row - 1, 0) : row + 1, max(column - 1, 0) : column + 1] = 1
    whole = score(image[None].clone())
    total = torch.zeros(size)
    for part in squares.split(max(_PIXELS_AT_ONCE // size.numel(), 1)):
        masks = functional.interpolate(part, size, mode="bilinear")
        falls = whole - score(torch.lerp(image, blank, masks.to(image.device)))
        total += (masks[:, 0] * falls[:, None, None]).sum(0)
    return total.numpy()


@torch.enable_grad()
def activation_map(image: Tensor, score: Score, model: nn.Module) -> np.ndarray | None:
    """Gradient times activation in the last layer that has a cell for each region of the image.

    None if the head reads no such layer, or if a trial shows that its cells lie elsewhere.
    """
    try:
        # The model gets a copy, since it may change its input in place.
        value, outputs = _with_outputs(image[None].detach().requires_grad_().clone(), score, model)
        layers = [
            layer
            for layer, output in enumerate(outputs)
            if output.requires_grad and _as_grid(output, image) is not None
        ]
        if not layers:
            return None
        last = outputs[layers[-1]]
        (gradient,) = torch.autograd.grad(value.sum(), last)
    except RuntimeError:
        return None  # The model has no gradient. Any other fault comes up again in the occlusion.
    grid = _as_grid(gradient * last.detach(), image)
    assert grid is not None
    # It is all zeros if the head reads only a class token. An earlier layer is no way out: there,
    # a few tokens that serve the model as scratch space get all the heat.
    if not (grid.any() and grid.isfinite().all()):
        return None
    is_aligned = _is_aligned(layers[-1], outputs, image, score, model)
    return grid.float().sum(0).cpu().numpy() if is_aligned else None


def _with_outputs(images: Tensor, score: Score, model: nn.Module) -> tuple[Tensor, list[Tensor]]:
    """The score, and each tensor that a layer gave, in their order."""
    outputs: list[Tensor] = []

    def record(module: nn.Module, inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor):
            outputs.append(output)

    # TorchScript takes no hooks.
    layers = [layer for layer in model.modules() if not isinstance(layer, torch.jit.ScriptModule)]
    hooks = [layer.register_forward_hook(record) for layer in layers]
    try:
        return score(images), outputs
    finally:
        for hook in hooks:
            hook.remove()


def _as_grid(output: Tensor, image: Tensor) -> Tensor | None:
    """A layer's output as C x H x W, if its shape can be read as cells over this image."""
    aspect = image.shape[2] / image.shape[1]
    grids = []
    if output.ndim == 4 and len(output) == 1:
        grids = [output[0], output[0].permute(2, 0, 1)]
    elif output.ndim == 3 and len(output) == 1:
        height = max(int(math.sqrt(output.shape[1] / aspect)), 1)
        width = round(height * aspect)
        if 0 <= output.shape[1] - height * width <= _MOST_EXTRA_TOKENS and width:
            grids = [output[0, -height * width :].T.reshape(-1, height, width)]
    for grid in grids:
        _, height, width = grid.shape
        is_in_proportion = abs(width - height * aspect) < max(aspect, 1)
        if is_in_proportion and min(height, width) >= _FEWEST_LAYER_CELLS:
            return grid
    return None


@torch.no_grad()
def _is_aligned(
    layer: int, outputs: list[Tensor], image: Tensor, score: Score, model: nn.Module
) -> bool:
    """Whether the cells lie as the pixels do. A module may mirror, turn or crop its input."""
    _, height, width = image.shape
    before = _as_grid(outputs[layer], image)
    assert before is not None
    noise = torch.randn(image.shape, generator=torch.Generator().manual_seed(0)).to(image)
    noise = image.mean() + 2 * image.std() * noise

    def change_with_noise_at(is_noisy: Tensor) -> Tensor:
        _, altered = _with_outputs(torch.where(is_noisy, noise, image)[None], score, model)
        after = _as_grid(altered[layer], image) if len(altered) == len(outputs) else None
        if after is None or after.shape != before.shape:
            return torch.zeros_like(before[0])
        return (after - before).norm(dim=0) / (after.norm(dim=0) + before.norm(dim=0) + 1e-12)

    rim = torch.ones_like(image[0], dtype=torch.bool)
    rim[1:-1, 1:-1] = False
    corner = torch.zeros_like(rim)
    corner[: height // 3, -width // 3 :] = True
    thirds = functional.adaptive_avg_pool2d(change_with_noise_at(corner)[None].cpu(), 3)[0]
    other_corners = max(thirds[0, 0], thirds[2, 0], thirds[2, 2])
    sees_the_rim = change_with_noise_at(rim).max() > 1e-4
    return bool(sees_the_rim and thirds[0, 2] > _LEAST_CONTRAST * other_corners)
