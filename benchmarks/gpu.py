"""The benchmarks for a GPU in short form: `python -m benchmarks.gpu [PART ...]`.

It runs each contender once, on generated data, and needs neither the public data nor the peers'
environment. Without a GPU it takes less data, and only shows that it works.
"""

from pathlib import Path

import torch

from benchmarks import racing, speed, workbench
from benchmarks.contenders import PHOTO_BATCH

_HAS_GPU = torch.cuda.is_available()
_THUMBNAILS = 60_000 if _HAS_GPU else 6000
_PHOTOS = workbench.PHOTOS if _HAS_GPU else PHOTO_BATCH


def cnn(work: Path) -> None:
    images, few = (workbench.noise_pngs(count) for count in (_THUMBNAILS, _THUMBNAILS // 10))
    speed.race_cnn(images, few, _THUMBNAILS, work, with_release=False)


def resnet(work: Path) -> None:
    speed.race_resnet(workbench.noise_photos(_PHOTOS), _PHOTOS, 4 if _HAS_GPU else 2, work)


if __name__ == "__main__":
    racing.ROUNDS = 1
    workbench.run_parts(cnn, resnet, speed.table_step)
