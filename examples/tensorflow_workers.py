"""Linear regression under MultiWorkerMirroredStrategy: tensorflow_workers.py DIRECTORY

Start it on each machine with that machine's TF_CONFIG, or alone without one. The directory holds
{train, valid} x {x, y}. Keras's own fit fails under this strategy, hence the loop.
"""

import json
import sys

import tensorflow as tf

from skds import DSSDisk

strategy = tf.distribute.MultiWorkerMirroredStrategy()
data = DSSDisk.from_npy(sys.argv[1])
options = dict(batch_size=16, rng=0, x="x", y="y", cast_floats="float32")
train = strategy.distribute_datasets_from_function(data["train"].input_fn(**options))
valid = strategy.distribute_datasets_from_function(
    data["valid"].input_fn(**options, training=False)
)

with strategy.scope():
    weights = tf.Variable(
        tf.zeros(data["train", "x"].shape[1]), aggregation=tf.VariableAggregation.ONLY_FIRST_REPLICA
    )


def sums(x, y):
    """Sums, not means: shares differ in size, and one of an epoch's last batch may be empty."""
    with tf.GradientTape() as tape:
        loss = tf.reduce_sum((tf.reduce_sum(x * weights, axis=1) - y) ** 2)
    return loss, tape.gradient(loss, weights), tf.cast(tf.size(y), tf.float32)


@tf.function
def totals(batch):
    return [strategy.reduce("sum", value, axis=None) for value in strategy.run(sums, batch)]


for _ in range(3):
    for batch in train:
        _, gradient, rows = totals(batch)
        weights.assign_sub(0.05 * gradient / rows)

losses, _, rows = (sum(column) for column in zip(*map(totals, valid), strict=True))
print(json.dumps({"weights": weights.numpy().tolist(), "loss": float(losses / rows)}))
