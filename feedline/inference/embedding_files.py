"""Writes embeddings as they come: to Parquet, CSV, or a NumPy file with a table of ids."""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from feedline.errors import FeedlineError, counted, listing
from feedline.files.spreadsheets import as_cell, csv_writer
from feedline.files.writing import replacing
from feedline.inference.embed import Embeddings, embedding_columns

_ROW_GROUP_BYTES = 2**24


class EmbeddingFile:
    def __init__(self, path: Path) -> None:
        self.path = path

    def check_may_be_replaced(self) -> None:
        """Only by other embeddings."""
        if _has_content(self.path) and not self._holds_embeddings():
            raise _holds_something_else(self.path)

    def write(self, blocks: Iterator[Embeddings]) -> str:
        """Says what was written."""
        first, count = next(blocks), 0

        def all_blocks() -> Iterator[Embeddings]:
            nonlocal count
            for block in chain([first], blocks):
                count += len(block.ids)
                yield block

        with replacing(self.path) as file:
            self._write(file, all_blocks(), first)
        width = counted(first.vectors.shape[1], "number")
        return f"Wrote {counted(count, 'vector')} of {width} to {self._describe()}"

    def _describe(self) -> str:
        return str(self.path)

    def _holds_embeddings(self) -> bool:
        raise NotImplementedError

    def _write(self, file: BinaryIO, blocks: Iterable[Embeddings], first: Embeddings) -> None:
        raise NotImplementedError


class ParquetFile(EmbeddingFile):
    def _holds_embeddings(self) -> bool:
        try:
            return pq.read_schema(self.path).names == ["id", "embedding"]
        except pa.ArrowException:
            return False

    def _write(self, file: BinaryIO, blocks: Iterable[Embeddings], first: Embeddings) -> None:
        id_type = pa.int64() if isinstance(first.ids[0], int) else pa.string()
        schema = pa.schema({"id": id_type, "embedding": pa.list_(pa.float32())})
        waiting, waiting_bytes = [], 0
        with pq.ParquetWriter(file, schema, use_dictionary=False) as writer:
            for block in blocks:
                waiting.append(pa.table([list(map(_as_utf8, block.ids)), _lists(block)], schema))
                waiting_bytes += block.vectors.nbytes
                if waiting_bytes > _ROW_GROUP_BYTES:
                    writer.write_table(pa.concat_tables(waiting))
                    waiting, waiting_bytes = [], 0
            if waiting:
                writer.write_table(pa.concat_tables(waiting))


class CsvFile(EmbeddingFile):
    def _holds_embeddings(self) -> bool:
        return _starts_with(self.path, b"id,embedding_0")

    def _write(self, file: BinaryIO, blocks: Iterable[Embeddings], first: Embeddings) -> None:
        width = first.vectors.shape[1]
        with csv_writer(file) as writer:
            writer.writerow(["id", *embedding_columns(width)])
            for block in blocks:
                # These are the fewest digits that give the same float32 again.
                cells = np.where(block.is_unreadable[:, None], "", block.vectors.astype(str))
                rows = zip(block.ids, cells.tolist(), strict=True)
                writer.writerows([as_cell(sample), *numbers] for sample, numbers in rows)


class NumpyFile(EmbeddingFile):
    """A plain matrix, which `np.load` reads without pickles. The ids lie beside it."""

    @property
    def _ids_path(self) -> Path:
        return self.path.with_suffix(".ids.csv")

    def check_may_be_replaced(self) -> None:
        super().check_may_be_replaced()
        if _has_content(self._ids_path) and not self._holds_embeddings():
            raise _holds_something_else(self._ids_path)

    def _describe(self) -> str:
        return f"{self.path}, with their ids in {self._ids_path.name}"

    def _holds_embeddings(self) -> bool:
        return _starts_with(self._ids_path, b"row,id\n")

    def _write(self, file: BinaryIO, blocks: Iterable[Embeddings], first: Embeddings) -> None:
        def write_header(rows: int) -> None:
            """NumPy pads it, so that its length is the same for any number of rows."""
            header = {"descr": "<f4", "fortran_order": False, "shape": (rows, width)}
            np.lib.format.write_array_header_1_0(file, header)

        count, width = 0, first.vectors.shape[1]
        write_header(count)
        with replacing(self._ids_path) as ids_file, csv_writer(ids_file) as writer:
            writer.writerow(["row", "id"])
            for block in blocks:
                writer.writerows(enumerate(map(as_cell, block.ids), count))
                file.write(block.vectors.astype("<f4").tobytes())
                count += len(block.ids)
            file.seek(0)
            write_header(count)
            file.flush()


_BY_SUFFIX = {".parquet": ParquetFile, ".csv": CsvFile, ".npy": NumpyFile}


def embedding_file(path: Path) -> EmbeddingFile:
    if path.suffix.lower() not in _BY_SUFFIX:
        raise FeedlineError(f"output={path} must end in one of {listing(list(_BY_SUFFIX))}.")
    return _BY_SUFFIX[path.suffix.lower()](path)


def _lists(block: Embeddings) -> pa.Array:
    """Null for a sample that cannot be read."""
    lengths = np.where(block.is_unreadable, 0, block.vectors.shape[1])
    offsets = np.concatenate([[0], lengths.cumsum()]).astype(np.int32)
    values = block.vectors[~block.is_unreadable].reshape(-1)
    return pa.ListArray.from_arrays(offsets, values, mask=pa.array(block.is_unreadable))


def _as_utf8(sample: int | str) -> int | str:
    """A file's name may have bytes that are no UTF-8."""
    return sample.encode(errors="backslashreplace").decode() if isinstance(sample, str) else sample


def _has_content(path: Path) -> bool:
    return path.is_file() and path.stat().st_size > 0


def _starts_with(path: Path, start: bytes) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(len(start)) == start


def _holds_something_else(path: Path) -> FeedlineError:
    return FeedlineError(
        f"{path} exists, and holds something other than embeddings. Name another file."
    )
