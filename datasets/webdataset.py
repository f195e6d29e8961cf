"""WebDataset's tar shards: a file, a folder, a glob or a brace pattern, plain or gzip."""

import io
import tarfile
from pathlib import Path
from tempfile import TemporaryDirectory

from feedline import DatasetConfig, StreamedSource
from feedline.data.formats import files_by_part, holds_shards, webdataset_sources, write_shapes

_SUFFIXES = (".tar", ".tgz")
# Indexes, checksums and descriptions, which lie beside the shards and are named after them.
_OTHER_SUFFIXES = (".csv", ".idx", ".index", ".json", ".md5", ".parquet", ".sha256", ".txt")
_SAMPLE_SHARDS = 4


def reads_archive(path: Path) -> bool:
    """A tar file that a key names is a shard here, and not a packed folder."""
    return path.name.lower().endswith((*_SUFFIXES, ".tar.gz"))


def recognises(config: DatasetConfig) -> bool:
    return holds_shards(config.paths()["train"])


def sources(config: DatasetConfig) -> dict[str, StreamedSource]:
    files = files_by_part(config.paths(), _SUFFIXES)
    shards = {
        part: [path for path in paths if path.suffix.lower() not in _OTHER_SUFFIXES] or paths
        for part, paths in files.items()
    }
    return webdataset_sources(shards, config)


def write_sample(folder: Path) -> Path:
    root = folder / "shards"
    root.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory() as scratch:
        images = sorted(write_shapes(Path(scratch)).glob("*/*.png"))
        for number in range(_SAMPLE_SHARDS):
            with tarfile.open(root / f"shapes-{number:03}.tar", "w") as shard:
                for image in images[number::_SAMPLE_SHARDS]:
                    label = image.parent.name
                    for suffix, content in (("png", image.read_bytes()), ("cls", label.encode())):
                        member = tarfile.TarInfo(f"{label}-{image.stem}.{suffix}")
                        member.size = len(content)
                        shard.addfile(member, io.BytesIO(content))
    return root
