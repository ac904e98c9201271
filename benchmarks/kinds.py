"""Sequences, sparse rows, pictures and crops, each beside the usual tool."""

import os
from concurrent.futures import ThreadPoolExecutor

import cv2
import keras
import numpy as np
import scipy.sparse
import tensorflow as tf
from PIL import Image
from sklearn.datasets import load_sample_images

from benchmarks.harness import check, compared, rates, rows_in, verdict
from benchmarks.tfdata import one_pass, steady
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
    data, process = DSS.from_folder(folder / "pictures"), {"path": DecodeImage(224)}
    ours = data.dataset(size, 0, process=process)
    threaded = data.dataset(size, 0, process=process, threads=os.cpu_count())
    by_hand = resized_by_tensorflow(data, size, ratio=1)
    theirs = keras.utils.image_dataset_from_directory(
        folder / "pictures", image_size=(224, 224), batch_size=size, verbose=False
    )
    peer = "`image_dataset_from_directory`"

    def decoded(path):
        return cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (224, 224)).size > 0

    def decode_alone():
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return sum(threads.map(decoded, data["path"].tolist()))

    routes = {
        "skds": lambda: rows_in(ours),
        "skds with `threads=`": lambda: rows_in(threaded),
        peer: lambda: sum(len(y) for _, y in steady(theirs)),
        "tf.data by hand": lambda: rows_in(by_hand),
        "decoding and resizing alone": decode_alone,
    }
    yield from compared("500x375 JPEGs to 224 px", rates(routes, 5), {peer: 1.2})


def resized_by_tensorflow(data, size, ratio):
    """Decode JPEGs at one `ratio`-th of their size, and average if that is asked for."""

    def decoded(path, y):
        pixels = tf.io.decode_jpeg(tf.io.read_file(path), 3, ratio=ratio)
        return {"path": tf.image.resize(pixels, (224, 224), antialias=ratio > 1), "y": y}

    rows = tf.data.Dataset.from_tensor_slices((data["path"].tolist(), data["y"])).shuffle(data.blen)
    return in_batches(rows, decoded, size)


def in_batches(rows, func, size):
    mapped = rows.map(func, tf.data.AUTOTUNE, deterministic=False)
    return steady(mapped.batch(size).prefetch(tf.data.AUTOTUNE))


def large_pictures(folder, count=96, size=16):
    rng, photos = np.random.default_rng(0), load_sample_images().images
    for label, photo in enumerate(photos):
        # A sensor's noise gives the file the size of a real one.
        pixels = np.asarray(Image.fromarray(photo).resize((4000, 3000)))
        pixels = (pixels + rng.integers(-6, 7, pixels.shape, "i2")).clip(0, 255).astype("u1")
        (folder / "large" / str(label)).mkdir(parents=True)
        for i in range(count // len(photos)):
            Image.fromarray(pixels).save(folder / "large" / str(label) / f"{i}.jpg", quality=90)
    data = DSS.from_folder(folder / "large")
    ours = data.loader(size, rng=0, process={"path": DecodeImage(224, antialias=True)})
    by_hand = resized_by_tensorflow(data, size, ratio=8)

    def drafted(path):
        with Image.open(path) as image:
            image.draft("RGB", (224, 224))
            return np.asarray(image.resize((224, 224), Image.Resampling.BILINEAR))

    def by_pillow():
        with ThreadPoolExecutor(os.cpu_count()) as threads:
            return len(np.stack(list(threads.map(drafted, rng.permutation(data["path"])))))

    peer = "Pillow's `draft` on threads"
    routes = {
        "skds": lambda: rows_in(ours),
        peer: by_pillow,
        "tf.data with `ratio=8`": lambda: rows_in(by_hand),
    }
    yield from compared("12-megapixel JPEGs to 224 px", rates(routes, 5), {peer: 1})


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
        theirs = in_batches(theirs, cropped_jpeg if suffix == "jpg" else cropped_pair, size)
        routes = {
            "skds": lambda own=ours: rows_in(own),
            "tf.data by hand": lambda own=theirs: rows_in(own),
        }
        yield from compared(f"random crops, {suffix}", rates(routes, 3), {"tf.data by hand": 1})


def cropped_jpeg(image, mask):
    """Decode only the part of the JPEG that the crop needs."""
    content = tf.io.read_file(image)
    room = tf.io.extract_jpeg_shape(content)[:2] - 255
    corner = tf.random.uniform([2], maxval=tf.int32.max, dtype=tf.int32) % room
    labels = tf.io.decode_png(tf.io.read_file(mask), 1)
    return {
        "x": tf.io.decode_and_crop_jpeg(content, tf.concat([corner, [256, 256]], 0), 3),
        "y": tf.image.crop_to_bounding_box(labels, corner[0], corner[1], 256, 256),
    }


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


COMPARISONS = {
    part.__name__: part
    for part in (sequences, sparse, pictures, large_pictures, random_crops, crops)
}
