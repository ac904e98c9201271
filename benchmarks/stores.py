"""Parquet from an S3 server on loopback, with 20 ms added to each request. Needs `minio`."""

import asyncio
import multiprocessing
import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager, suppress
from importlib.util import find_spec

import fsspec
import numpy as np

from benchmarks import compressed
from benchmarks.compressed import SIZE, unevenness
from benchmarks.harness import compared, rates, rows_in, verdict
from skds import DSS

ROWS, FILES, DELAY = 4_000_000, 4, 0.02
KEY, SECRET = "made-up-key", "made-up-secret"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def delay_requests(port, target, sent):
    async def pipe(reader, writer, is_reply):
        with suppress(OSError):
            while content := await reader.read(1 << 20):
                if is_reply:
                    sent.value += len(content)
                elif content.startswith((b"GET ", b"HEAD ")):
                    await asyncio.sleep(DELAY)
                writer.write(content)
                await writer.drain()
        writer.close()

    async def connect(reader, writer):
        replies, requests = await asyncio.open_connection("127.0.0.1", target, limit=1 << 21)
        await asyncio.gather(pipe(reader, requests, False), pipe(replies, writer, True))

    async def serve():
        await (await asyncio.start_server(connect, "127.0.0.1", port)).serve_forever()

    asyncio.run(serve())


@contextmanager
def slow_store(folder):
    """Gives the endpoint, and a counter of the bytes that were sent from it."""
    port, target, context = free_port(), free_port(), multiprocessing.get_context("spawn")
    settings = dict(
        MINIO_ROOT_USER=KEY, MINIO_ROOT_PASSWORD=SECRET, MINIO_BROWSER="off", MINIO_UPDATE="off"
    )
    command = ["minio", "server", "--quiet", "--address", f"127.0.0.1:{target}", folder]
    sent = context.RawValue("q")
    proxy = context.Process(target=delay_requests, args=(port, target, sent))
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.DEVNULL) as server:
        proxy.start()
        try:
            time.sleep(4)
            yield f"http://127.0.0.1:{port}", sent
        finally:
            proxy.kill()
            server.kill()


def lit_data(folder, fs, options, rows=500_000):
    """On its own format, with a worker for each core. Its cache is emptied for each pass.

    Install it with boto3 and without obstore, which refuses plain HTTP.
    """
    import litdata
    from litdata.streaming import Cache

    (folder / "lit").mkdir()
    writer, table = Cache(str(folder / "lit"), chunk_bytes="2MB"), compressed.table(0, rows, rows)
    for i, (x, y) in enumerate(zip(table["x"], table["y"].tolist(), strict=True)):
        writer[i] = {"x": x, "y": y}
    writer.done()
    writer.merge()
    fs.put(str(folder / "lit"), "bucket/lit", recursive=True)

    def batches():
        shutil.rmtree(folder / "lit-cache", ignore_errors=True)
        own = dict(shuffle=True, cache_dir=str(folder / "lit-cache"), storage_options=options)
        rows = litdata.StreamingDataset("s3://bucket/lit", **own)
        return litdata.StreamingDataLoader(rows, batch_size=SIZE, num_workers=os.cpu_count())

    return batches


def run(folder):
    if not shutil.which("minio"):
        yield "S3", "not measured", "`minio` is not on the PATH", ""
        return
    each = ROWS // FILES
    paths = [
        compressed.write_parquet(folder / f"{i}.parquet", each, i * each, ROWS)
        for i in range(FILES)
    ]
    with slow_store(folder / "store") as (endpoint, sent):
        os.environ.update(
            AWS_ENDPOINT_URL=endpoint,
            AWS_ACCESS_KEY_ID=KEY,
            AWS_SECRET_ACCESS_KEY=SECRET,
            AWS_DEFAULT_REGION="us-east-1",
            AWS_EC2_METADATA_DISABLED="true",
            LITDATA_DISABLE_VERSION_CHECK="1",
        )
        options = {"endpoint_url": endpoint}
        fs = fsspec.filesystem("s3", **options)
        fs.mkdir("bucket")
        fs.put(list(map(str, paths)), "bucket/")
        remote = DSS.open("s3://bucket/*.parquet", storage_options=options)
        loaders = {
            "skds": remote.loader(SIZE, rng=0),
            "local files": DSS.open(paths).loader(SIZE, rng=0),
        }
        routes = {name: lambda loader=loader: rows_in(loader) for name, loader in loaders.items()}
        if find_spec("litdata"):
            peer = lit_data(folder, fs, options)
            routes["LitData"] = lambda: rows_in(peer())
            found = unevenness(np.asarray(batch["y"]) for batch in peer())
            yield "S3", "unevenness, LitData", f"{found:.3f}", ""
        yield from compared("S3", rates(routes, 3), {"local files": 0.7, "LitData": 1})
        for world, most in ((1, 1.1), (4, 1.3)):
            before = sent.value
            for rank in range(world):
                rows_in(remote.loader(SIZE, rng=0, shard=(rank, world)))
            ratio = (sent.value - before) / sum(path.stat().st_size for path in paths)
            yield (
                "S3",
                f"bytes in an epoch, ranks: {world}",
                f"{ratio:.2f}x",
                verdict(ratio <= most, f"{most}x"),
            )
