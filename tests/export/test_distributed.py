"""Real processes of each framework, on loopback, against one plain numpy run."""

import json
import socket
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
from helpers import IS_POSIX, output_of, run_python, start_python

from skds import DSS

pytestmark = pytest.mark.heavy
LOOPBACK = socket.if_indextoname(1)
EXAMPLES = Path(__file__).parents[2] / "examples"


def needs(package):
    return pytest.mark.skipif(not find_spec(package), reason=f"needs {package}")


@pytest.fixture
def data():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(82, 3)).astype("float32")
    whole = DSS(x=x, y=(x @ [1, 2, 3] + rng.normal(size=82)).astype("float32"))
    # Each part ends in a batch of one row, so the second rank's last share is empty.
    data = DSS(train=whole.take(slice(65)), valid=whole.take(slice(65, None)))
    data.to_npy("set")
    return data


def reference(data, batch_size=16, **options):
    weights, loader = np.zeros(3), data["train"].loader(batch_size, rng=0, **options)
    for _ in range(3):
        for batch in loader:
            weights -= 0.1 * (batch["x"] @ weights - batch["y"]) @ batch["x"] / batch.blen
    loss = np.mean((data["valid", "x"] @ weights - data["valid", "y"]) ** 2)
    return {"weights": pytest.approx(weights, rel=1e-4), "loss": pytest.approx(loss, rel=1e-4)}


def addresses(count):
    servers = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    found = [f"127.0.0.1:{server.getsockname()[1]}" for server in servers]
    for server in servers:
        server.close()
    return found


def results(processes):
    try:
        outputs = [output_of(process) for process in processes]
    finally:
        for process in processes:
            with process:
                process.kill()
    return [json.loads(line) for out in outputs for line in out.splitlines() if line[:1] == "{"]


def test_two_tensorflow_workers_train_as_one_process(data):
    code, cluster = (EXAMPLES / "tensorflow_workers.py").read_text(), {"worker": addresses(2)}
    code += """
import pytest, skds
with pytest.raises(ValueError, match="same int as rng="):
    skds.DSS(x=[1.0], y=[0]).dataset(1, x="x", y="y")
"""
    configs = [{"cluster": cluster, "task": {"type": "worker", "index": i}} for i in range(2)]
    workers = [start_python(code, "set", TF_CONFIG=json.dumps(config)) for config in configs]
    assert results(workers) == [reference(data)] * 2


@needs("torch")
def test_two_torch_processes_train_as_one(data):
    code, port = (EXAMPLES / "torch_ddp.py").read_text(), addresses(1)[0].split(":")[1]
    world = dict(
        MASTER_ADDR="127.0.0.1", MASTER_PORT=port, WORLD_SIZE="2", GLOO_SOCKET_IFNAME=LOOPBACK
    )
    assert results([start_python(code, "set", RANK=r, **world) for r in "01"]) == [reference(data)]


MODEL = """
import json, keras, numpy as np, skds
data = skds.DSSDisk.from_npy("set")
def linear():
    model = keras.Sequential([keras.layers.Dense(1, use_bias=False, kernel_initializer="zeros")])
    model.compile(keras.optimizers.SGD(0.05), "mse", steps_per_execution=EXECUTED)
    return model
def report(model):
    weights = np.ravel(model.get_weights())
    loss = np.mean((data["valid", "x"] @ weights - data["valid", "y"]) ** 2)
    print(json.dumps({"weights": weights.tolist(), "loss": float(loss)}))
"""


@pytest.mark.parametrize("backend", [pytest.param(b, marks=needs(b)) for b in ("jax", "torch")])
def test_other_back_ends_get_the_same_epochs(data, backend):
    code = f"""{MODEL}
import warnings
warnings.simplefilter("error", UserWarning)
for EXECUTED in (1, 3):
    model = linear()
    model.fit(**data.kfeed("x", "y", rng=0, batch_size=16, epochs=3, verbose=0))
    report(model)
"""
    assert results([start_python(code, KERAS_BACKEND=backend)]) == [reference(data)] * 2


def test_mirrored_strategy(data):
    code = f"""
import tensorflow as tf
cpu, half = tf.config.list_physical_devices("CPU")[0], tf.config.LogicalDeviceConfiguration()
tf.config.set_logical_device_configuration(cpu, [half, half])
strategy, EXECUTED = tf.distribute.MirroredStrategy(["CPU:0", "CPU:1"]), 1
{MODEL}
for options in (dict(batch_size=2), dict(batch_size=16, callbacks=[])):
    with strategy.scope():
        model = linear()
    model.fit(**data.kfeed("x", "y", rng=0, drop_remainder=True, epochs=3, verbose=0, **options))
    report(model)
rows = skds.DSS(row=np.arange(5)).input_fn(4, x="row", shuffle=False)
steps = map(strategy.experimental_local_results, strategy.distribute_datasets_from_function(rows))
print(json.dumps(dict(steps=[[share.numpy().tolist() for share in step] for step in steps])))
"""
    *trained, shares = results([start_python(code)])
    assert trained == [reference(data, size, drop_remainder=True) for size in (2, 16)]
    assert shares == {"steps": [[[0, 1], [2, 3]], [[4], []]]}


@needs("jax")
@pytest.mark.skipif(not IS_POSIX, reason="JAX cannot join processes on Windows")
def test_keras_distribution_fits_in_two_processes(data):
    code = f"""
import sys, jax
rank, EXECUTED = int(sys.argv[1]), 1
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(sys.argv[2], 2, rank, coordinator_bind_address=sys.argv[2])
{MODEL}
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
model = linear()
options = dict(rng=0, batch_size=16, drop_remainder=True, epochs=3, verbose=0)
model.fit(**data.kfeed("x", "y", valid=None, shard=(rank, 2), **options))
report(model)
"""
    (address,) = addresses(1)
    ranks = [start_python(code, rank, address, KERAS_BACKEND="jax") for rank in range(2)]
    assert results(ranks) == [reference(data, drop_remainder=True)] * 2


@needs("jax")
@pytest.mark.skipif(not IS_POSIX, reason="JAX cannot join processes on Windows")
def test_keras_processes_train_on_each_row_once_or_are_refused(data):
    code = f"""
import sys, jax
rank, EXECUTED = int(sys.argv[1]), 1
jax.config.update("jax_cpu_collectives_implementation", "gloo")
jax.distributed.initialize(sys.argv[2], 2, rank, coordinator_bind_address=sys.argv[2])
{MODEL}
options = dict(rng=0, batch_size=16, drop_remainder=True, valid=None, verbose=0)
early = data.kfeed("x", "y", stream="native", **options)
unseeded = data.kfeed("x", "y", **options | dict(rng=None))
keras.distribution.set_distribution(keras.distribution.DataParallel())
refused = []
for fit in (
    lambda: linear().fit(**early),
    lambda: data.kfeed("x", "y", stream="native", **options),
    lambda: data.kfeed("x", "y", shard=(rank, 2), **options),
    lambda: linear().fit(**unseeded),
    lambda: data["train"].dataset(16, x="x", y="y", drop_remainder=True),
):
    try:
        fit()
    except ValueError as error:
        refused.append(str(error).split("=")[0].split()[-1])
model = linear()
model.fit(**data.kfeed("x", "y", epochs=3, **options))
report(model)
keras.distribution.set_distribution(keras.distribution.DataParallel(auto_shard_dataset=False))
for unsharded in (data, data.load()):
    try:
        unsharded.kfeed("x", "y")
    except ValueError as error:
        refused.append(str(error).split("=")[0].split()[-1])
print(json.dumps(dict(refused=refused)))
"""
    (address,) = addresses(1)
    ranks = [start_python(code, rank, address, KERAS_BACKEND="jax") for rank in range(2)]
    remedies = ["auto_shard_dataset"] * 3 + ["rng"] * 2 + ["shard"] * 2
    assert results(ranks) == [reference(data, drop_remainder=True), {"refused": remedies}] * 2


def test_the_demo_learns():
    assert float(run_python((EXAMPLES / "demo.py").read_text()).split()[-1]) > 0.95
