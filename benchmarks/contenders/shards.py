"""The webdataset package, as its own examples use it. The project's environment has it."""

from pathlib import Path

import webdataset
from torch.utils.data import DataLoader
from torchvision import transforms

from benchmarks.contenders import (
    BATCH,
    PHOTO_BATCH,
    PHOTO_SIDE,
    SMALLEST_CROP,
    Figures,
    passes,
    serve,
)

_SHUFFLED_SAMPLES = 1000


def package(path: str, are_photos: bool, shape: list[int], epochs: int, workers: int) -> Figures:
    """Shuffled batches of `uint8`. Photos are cropped and flipped at random."""
    crop = transforms.RandomResizedCrop(PHOTO_SIDE, (SMALLEST_CROP, 1))
    steps = [crop, transforms.RandomHorizontalFlip()] if are_photos else []

    def make() -> DataLoader:
        shards = sorted(map(str, Path(path).glob("*.tar")))
        batches = (
            webdataset.WebDataset(shards, shardshuffle=len(shards), empty_check=False)
            .shuffle(_SHUFFLED_SAMPLES)
            .decode("pil" if are_photos else "pill")
            .to_tuple("jpg;png", "cls")
            .map_tuple(transforms.Compose([*steps, transforms.PILToTensor()]), None)
            .batched(PHOTO_BATCH if are_photos else BATCH)
        )
        return DataLoader(batches, None, num_workers=workers, persistent_workers=workers > 0)

    return passes(make, epochs, tuple(shape))


if __name__ == "__main__":
    serve(package)
