"""The losses of N x classes x H x W scores. Each is a mean over images that count the same."""

import torch
from torch import Tensor
from torch.nn import functional

from feedline.data.targets.masks import IGNORED

# In pixels. It keeps a speck of a class from giving a huge gradient.
_DICE_SMOOTHING = 1.0


def cross_entropy(scores: Tensor, masks: Tensor, smoothing: float) -> Tensor:
    # The mean is over ignored pixels too, so that a sample weighs the same in any batch, and
    # a batch of only ignored pixels does not give 0 / 0.
    losses = functional.cross_entropy(scores, masks, reduction="none", label_smoothing=smoothing)
    return losses.mean()


def soft_dice(scores: Tensor, masks: Tensor) -> Tensor:
    """One less the Dice score of the probabilities, as a mean over the classes in each image.

    A class that an image lacks has a score of about 0 whatever is predicted, so it is left out.
    Predicting it there still costs, since it takes probability from the true class.
    """
    probabilities = scores.softmax(1, dtype=torch.float32).flatten(2)
    is_scored = (masks != IGNORED).flatten(1).float()
    labels = masks.flatten(1).clamp(min=0)
    of_true_class = probabilities.gather(1, labels[:, None])[:, 0] * is_scored

    # These are N x classes. Sums by label need no one-hot copy of the masks.
    predicted = (probabilities * is_scored[:, None]).sum(2)
    true = torch.zeros_like(predicted).scatter_add(1, labels, is_scored)
    overlap = torch.zeros_like(predicted).scatter_add(1, labels, of_true_class)

    losses = 1 - (2 * overlap + _DICE_SMOOTHING) / (predicted + true + _DICE_SMOOTHING)
    is_present = true > 0
    return ((losses * is_present).sum(1) / is_present.sum(1).clamp(min=1)).mean()
