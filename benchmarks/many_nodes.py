"""What grows with the number of machines, simulated on one: `python -m benchmarks.many_nodes`."""

import os
import subprocess
import sys
import time
from contextlib import closing
from pathlib import Path

import feedline
from benchmarks.racing import watched
from benchmarks.servers import HOST, Relay, free_port, s3_environment, s3_server
from benchmarks.shards import PHOTOS, photo_shards
from benchmarks.workbench import ROOT, run_parts
from feedline.data.loading.loader import Loader

BATCH_OF_A_RANK = 8
TINY_RUN = ["dataset.image_size=32", "model=mlp", "split.val=0", "trainer.max_epochs=2"]
_EPOCH = """
import sys, feedline
with feedline.load(sys.argv[1:]) as data:
    print(sum(len(batch.ids) for batch in data.train.batches(0)))
"""


def _bytes_in(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.rglob("*") if file.is_file())


def one_rank_of_many(work: Path) -> None:
    """The loader is told that it is the first of so many ranks. No other runs beside it."""
    os.environ["FEEDLINE_CACHE"] = str(work)
    rows = []
    for cache in ("auto", "off"):
        seconds = []
        for ranks in (1, 8, 64):
            overrides = [f"dataset.path={photo_shards(PHOTOS)}", f"loader.cache={cache}"]
            overrides += [f"loader.batch_size={BATCH_OF_A_RANK * ranks}", "split.val=0"]
            with feedline.load([*overrides, "dataset.image_size=224"], uint8=True) as data:
                loader = data.train.with_pipeline(ranks=ranks)
                seconds.append(min(_epoch_seconds(loader, epoch, ranks) for epoch in range(3)))
        rows.append(f"| {cache} | {' | '.join(f'{one:.3f}' for one in seconds)} |")
    print("| loader.cache | Seconds of an epoch: 1 rank | 8 | 64 |", *rows, sep="\n")


def _epoch_seconds(loader: Loader, epoch: int, ranks: int) -> float:
    began = time.perf_counter()
    samples = sum(len(batch.ids) for batch in loader.batches(epoch))
    assert samples == PHOTOS // ranks
    return time.perf_counter() - began


def machines(work: Path) -> None:
    """Each is a torchrun with a cache of its own. They train on shards from one S3 server."""
    shards = photo_shards(PHOTOS // 2)
    print("| Machines x ranks | Cache | Bytes sent, as a multiple of the data |")
    with s3_server(shards.parent, is_fixed=True) as port, closing(Relay(port)) as relay:
        for nodes, ranks in ((1, 1), (1, 2), (2, 2), (4, 1)):
            for cache in ("auto", "off"):
                relay.bytes_sent = 0
                overrides = [f"dataset.path=s3://{shards.name}", f"loader.cache={cache}", *TINY_RUN]
                _train(nodes, ranks, overrides, work / f"{nodes}-{ranks}-{cache}", relay)
                multiple = relay.bytes_sent / _bytes_in(shards)
                print(f"| {nodes} x {ranks} | {cache} | {multiple:.1f} |", flush=True)


def _train(nodes: int, ranks: int, overrides: list[str], folder: Path, relay: Relay) -> None:
    port = free_port()
    launcher = [sys.executable, "-m", "torch.distributed.run", f"--nnodes={nodes}"]
    launcher += [f"--nproc-per-node={ranks}", f"--master-addr={HOST}", f"--master-port={port}"]
    environment = os.environ | s3_environment(relay.port) | {"GLOO_SOCKET_IFNAME": "lo"}
    processes = [
        subprocess.Popen(
            [
                *launcher,
                f"--node-rank={node}",
                "train.py",
                *overrides,
                f"hydra.run.dir={folder}/run",
            ],
            cwd=ROOT,
            env=environment
            | {"FEEDLINE_CACHE": str(folder / f"cache-{node}"), "OMP_NUM_THREADS": "1"},
            stdout=subprocess.DEVNULL,
        )
        for node in range(nodes)
    ]
    if any([process.wait() for process in processes]):  # noqa: C419 (each must be waited for)
        sys.exit(f"This run failed: {overrides}")


def larger_than_the_cache(work: Path) -> None:
    """An epoch from S3 with a cache of 20 MB, over the shards and over four times as many."""
    usual = photo_shards(PHOTOS)
    print("| Samples | Shards, MB | Seconds | Memory, MB | Cache, MB |")
    for copies in (1, 4):
        bucket = work / f"copies-{copies}"
        bucket.mkdir()
        for copy in range(copies):
            for shard in usual.iterdir():
                (bucket / f"{copy}-{shard.name}").hardlink_to(shard)
        with s3_server(work, is_fixed=True) as port:
            os.environ.update(s3_environment(port))
            overrides = [
                f"dataset.path=s3://{bucket.name}",
                "loader.cache_limit=20MB",
                "split.val=0",
            ]
            output, seconds, megabytes = watched(
                [sys.executable, "-c", _EPOCH, *overrides], work / "cache"
            )
        sizes = [_bytes_in(folder) / 1e6 for folder in (bucket, work / "cache")]
        samples = int(output.splitlines()[-1])
        print(
            f"| {samples:,} | {sizes[0]:,.0f} | {seconds:.0f} | {megabytes:.0f} | {sizes[1]:.0f} |"
        )


if __name__ == "__main__":
    run_parts(one_rank_of_many, machines, larger_than_the_cache)
