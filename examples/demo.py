"""From named arrays to scores, through a recipe and splits on disk. Needs scikit-learn.

The 8x8 digits that come with scikit-learn stand for a rare signal, the nines, and a background.
"""

import tempfile

import keras
from sklearn.datasets import load_digits

from skds import DSS, DSSDisk, Recipe

images, digits = load_digits(return_X_y=True)
data = DSS(sig=dict(x=images[digits == 9]), bkg=dict(x=images[digits != 9]))
data = data.split({"train": 0.8, "valid": 0.2}, rng=0)
data = data.balanced("sig", "bkg", weight="w", ref="train", mean=1.0)
data = data.fuse("bkg", "sig", label="y")
data = Recipe().standardize("x").fit(data)(data)

keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(32, "relu"), keras.layers.Dense(1, "sigmoid")])
model.compile("adam", "binary_crossentropy", weighted_metrics=["accuracy"])

with tempfile.TemporaryDirectory() as folder:
    data.to_npy(folder)
    mapped = DSSDisk.from_npy(folder)
    print(mapped)
    history = model.fit(**mapped.kfeed("x", "y", "w", batch_size=32, epochs=10, verbose=2))
    del mapped  # Windows cannot remove the folder while its files are mapped

print(data["valid"].predict(model, "x").roc("score", "y"))
print(f"Balanced validation accuracy: {history.history['val_accuracy'][-1]:.3f}")
