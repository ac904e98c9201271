"""Sequences, sparse rows, pictures and crops, each beside the usual tool."""

import os

import keras
import numpy as np
import scipy.sparse
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import check, compared, rates, rows_in, verdict
from benchmarks.tfdata import one_pass
from skds import DSS, ByLength, DecodeImage, DSSDisk, Ragged, RandomCrop


def sequences(folder, rows=100_000, size=64):
    rng = np.random.default_rng(0)
    lengths = rng.lognormal(3.5, 0.8, rows).astype(int) + 1
    ids = Ragged(rng.integers(1, 30_000, lengths.sum(), "i4"), np.r_[0, lengths.cumsum()])
    DSS(ids=ids, y=np.arange(rows, dtype="i4")).to_npy(folder / "ids")
    data, options = (
        DSSDisk.from_npy(folder / "ids"),
        dict(sampler=ByLength("ids"), pad={"ids": True}),
    )
    masks = [batch["ids_mask"] for batch in data.loader(size, rng=0, **options)]
    padding = 1 - lengths.sum() / sum(mask.size for mask in masks)
    yield "sequences", "padding", f"{padding:.1%}", verdict(padding < 0.1, "10%")
    edges = np.unique(np.quantile(lengths, np.linspace(0, 1, 21)[1:-1]).astype(int)).tolist()
    tensors = {"ids": tf.RaggedTensor.from_row_splits(ids.values, ids.offsets), "y": data["y"]}
    each = tf.data.Dataset.from_tensor_slices(tensors).shuffle(rows).map(lambda row: row)
    bucketed = each.bucket_by_sequence_length(
        lambda row: tf.shape(row["ids"])[0], edges, [size] * (len(edges) + 1)
    )
    peer = "`bucket_by_sequence_length`"
    routes = {"skds": data.dataset(size, 0, **options), peer: bucketed.prefetch(tf.data.AUTOTUNE)}
    yield from compared(
        "sequences", rates({n: one_pass(d) for n, d in routes.items()}, 3), {peer: 5}
    )


def sparse(folder, rows=500_000, size=256):
    rng = np.random.default_rng(0)
    matrix = scipy.sparse.random_array(
        (rows, 100_000), density=4e-4, format="csr", dtype="f4", rng=rng
    )
    y = np.arange(rows)
    DSS(x=matrix, y=y).to_npy(folder / "sparse")
    loader = DSSDisk.from_npy(folder / "sparse").loader(size, rng=0)
    first = next(iter(loader))
    check((first["x"] != matrix[first["y"]]).nnz == 0, "sparse rows differ")

    def by_hand():
        order = rng.permutation(rows)
        each = (order[start : start + size] for start in range(0, rows, size))
        return rows_in({"x": matrix[own], "y": y[own]} for own in each)

    found = rates({"skds": lambda: rows_in(loader), "`matrix[rows]`": by_hand})
    yield from compared("sparse rows", found, {"`matrix[rows]`": 1.5})


def pictures(folder, count=2000, size=32):
    rng, photos = np.random.default_rng(0), load_sample_images().images
    for i in range(count):
        top, left = rng.integers(50), rng.integers(140)
        path = folder / "pictures" / str(i % 2) / f"{i}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(photos[i % 2][top : top + 375, left : left + 500]).save(path, quality=90)
    options = dict(process={"path": DecodeImage(224)}, threads=os.cpu_count())
    ours = DSS.from_folder(folder / "pictures").dataset(size, 0, **options)
    theirs = keras.utils.image_dataset_from_directory(
        folder / "pictures", image_size=(224, 224), batch_size=size, verbose=False
    )
    peer = "`image_dataset_from_directory`"
    found = rates({"skds": lambda: rows_in(ours), peer: lambda: sum(len(y) for _, y in theirs)}, 5)
    yield from compared("500x375 JPEGs to 224 px", found, {peer: 1.2})


def random_crops(folder, count=600, size=16):
    rng, photos = np.random.default_rng(0), load_sample_images().images
    for suffix in ("jpg", "png"):
        paths = [
            (str(folder / f"{i}.{suffix}"), str(folder / f"mask-{i}.png")) for i in range(count)
        ]
        for i, (image, mask) in enumerate(paths):
            pixels = photos[i % 2][: rng.integers(300, 427), : rng.integers(400, 640)]
            Image.fromarray(pixels).save(image, quality=90, compress_level=1)
            Image.fromarray(pixels[..., 0] // 128).save(mask)
        images, masks = map(list, zip(*paths, strict=True))
        ours = DSS(x=images, y=masks).dataset(
            size,
            0,
            process={"x": DecodeImage(), "y": DecodeImage(labels=True)},
            transform=RandomCrop("x", "y", size=256),
            threads=os.cpu_count(),
        )
        theirs = tf.data.Dataset.from_tensor_slices((images, masks)).shuffle(count)
        theirs = theirs.map(cropped_pair, tf.data.AUTOTUNE).batch(size).prefetch(tf.data.AUTOTUNE)
        routes = {
            "skds": lambda own=ours: rows_in(own),
            "tf.data by hand": lambda own=theirs: rows_in(own),
        }
        yield from compared(f"random crops, {suffix}", rates(routes, 3), {"tf.data by hand": 1})


def cropped_pair(image, mask):
    pair = [
        tf.io.decode_image(tf.io.read_file(path), channels, expand_animations=False)
        for path, channels in ((image, 3), (mask, 1))
    ]
    both = tf.image.random_crop(tf.concat(pair, axis=-1), (256, 256, 4))
    return {"x": both[..., :3], "y": both[..., 3:]}


def crops(folder, volumes=24, size=8, steps=500):
    rng = np.random.default_rng(0)
    DSS(x=rng.random((volumes, 160, 160, 160), "f4"), y=np.arange(volumes)).to_npy(
        folder / "volumes"
    )
    data = DSSDisk.from_npy(folder / "volumes")
    loader = data.patches("x", 32, stride=1).loader(size, rng=0, steps_per_epoch=steps)
    mapped = np.load(folder / "volumes/x.npy", mmap_mode="r")

    def batch():
        rows, corners = rng.integers(volumes, size=size), rng.integers(129, size=(size, 3)).tolist()
        cubes = [
            mapped[r, i : i + 32, j : j + 32, k : k + 32]
            for r, (i, j, k) in zip(rows, corners, strict=True)
        ]
        return {"x": np.stack(cubes), "y": rows}

    found = rates(
        {
            "skds": lambda: rows_in(loader),
            "slicing by hand": lambda: rows_in(batch() for _ in range(steps)),
        }
    )
    yield from compared("32-voxel cubes", found, {"slicing by hand": 1})


COMPARISONS = {part.__name__: part for part in (sequences, sparse, pictures, random_crops, crops)}
