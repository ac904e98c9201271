"""What the tests and the docstrings' examples share."""

import os
import sys

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import skds

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("CUDA_VISIBLE_DEVICES", "")
os.environ["MPLBACKEND"] = "agg"

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def in_own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


@pytest.fixture(autouse=True)
def example_names(request, doctest_namespace):
    doctest_namespace.update({name: getattr(skds, name) for name in skds.__all__}, np=np)
    if request.node.name.endswith("Loader.torch"):
        pytest.importorskip("torch")
