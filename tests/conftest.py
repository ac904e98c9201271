import compileall
import gc
import os
import secrets
import sys

import pytest
from hypothesis import HealthCheck, settings

import skds
from skds import budgets

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ["MPLBACKEND"] = "agg"

SECRET = "made-up-secret-0123"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_sessionstart():
    # Hundreds of processes import skds, and the environment may keep each from saving bytecode.
    compileall.compile_dir(skds.__path__[0], quiet=2)


def pytest_collectstart():
    gc.disable()


def pytest_collection_finish():
    # The frameworks bring a million objects, which each full collection would go through.
    gc.freeze()
    gc.enable()


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture
def shrink_budgets(monkeypatch):
    """A function that gives every size in `skds.budgets` a random value of a few rows."""
    sizes = {
        name: value
        for name, value in vars(budgets).items()
        if name.isupper() and "_" in name and isinstance(value, int | range)
        if "QUANTILE" not in name  # Those would make results approximate.
        if name not in ("MOST_RUNS", "LINEAGE_BYTES")  # Those would make calls be refused.
    }

    def shrink(rng):
        for name, value in sizes.items():
            powers = (8, 15) if "BYTES" in name or "WIDEST" in name else (0, 7)
            powers = (9, 14) if name == "PAGE_BYTES" else powers
            powers = (8, 18) if name == "LANE_CHUNK_BYTES" else powers
            small = int(2 ** rng.uniform(*powers))
            monkeypatch.setattr(
                budgets, name, small if type(value) is int else range(small, 4 * small)
            )

    return shrink


@pytest.fixture(scope="session")
def s3_server():
    servers = pytest.importorskip("servers", exc_type=ImportError)
    with servers.serving(servers.s3_app()) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """The server, with `fs`, the `options` that reach it and the URL of an empty `bucket`."""
    import fsspec

    # A client that lacks options must find neither real keys, nor a real or metadata address.
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        monkeypatch.delenv(name)
    for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
        monkeypatch.setenv(name, os.devnull)
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("AWS_ENDPOINT_URL", s3_server.url)
    s3_server.reset()
    s3_server.options = {
        "endpoint_url": s3_server.url,
        "key": "made-up-key",
        "secret": SECRET,
        "client_kwargs": {"region_name": "eu-west-1"},
        "config_kwargs": {"retries": {"max_attempts": 0}},
    }
    s3_server.fs = fsspec.filesystem("s3", **s3_server.options)
    s3_server.bucket = f"s3://bucket-{secrets.token_hex(4)}"
    s3_server.fs.mkdir(s3_server.bucket)
    return s3_server


@pytest.fixture
def web(tmp_path):
    """A web server of the working directory."""
    servers = pytest.importorskip("servers", exc_type=ImportError)
    with servers.serving(servers.folder_app(tmp_path)) as server:
        yield server
