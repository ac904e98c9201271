"""Every call that a release accepted still is. ``signatures.txt`` lists them, one to a line."""

import ast
import inspect
from functools import reduce
from pathlib import Path

import numpy as np
import pytest

import skds

LINES = Path(__file__).with_name("signatures.txt").read_text().splitlines()
# "auto" is True on every source that the first release could read.
WIDENED_DEFAULTS = {("shuffle", "auto"): True}


def member(name):
    return reduce(getattr, name.split("."), skds)


@pytest.mark.parametrize("name", [line for line in LINES if "(" not in line])
def test_a_name_is_still_there(name):
    assert name.split(".")[0] in skds.__all__
    assert member(name) is not None


@pytest.mark.parametrize("line", [line for line in LINES if "(" in line])
def test_a_signature_is_still_accepted(line):
    name, arguments = line.split("(", 1)
    then = ast.parse(f"def f({arguments}: ...").body[0].args
    now = inspect.signature(member(name))
    positional = [argument.arg for argument in then.posonlyargs + then.args]
    keywords = {argument.arg: argument.arg for argument in then.kwonlyargs}
    extra = ["one more"] if then.vararg else []
    more = {"any_name": None} if then.kwarg else {}

    bound = now.bind(*positional, *extra, **keywords, **more).arguments
    assert all(bound.get(argument.arg) == argument.arg for argument in then.args)
    named = {argument.arg: None for argument in then.args}
    now.bind(*positional[: len(then.posonlyargs)], **named, **keywords)
    defaults = dict(zip(reversed(positional), reversed(then.defaults), strict=False))
    defaults |= {name: own for name, own in zip(keywords, then.kw_defaults, strict=True) if own}
    required = {name: None for name in keywords if name not in defaults}
    now.bind(*positional[: len(positional) - len(then.defaults)], **required)

    for argument, default in defaults.items():
        value = eval(ast.unparse(default), {"np": np, "inf": np.inf})
        if argument in now.parameters and value is not ...:
            found = now.parameters[argument].default
            assert value is found or value in (
                found,
                WIDENED_DEFAULTS.get((argument, found), found),
            )


@pytest.mark.parametrize("method", ["loader", "dataset"])
def test_the_loader_options_keep_their_names_and_defaults(method):
    released = dict(
        shuffle=True,
        drop_remainder=False,
        sampler=None,
        process=None,
        transform=None,
        workers=0,
        shard=None,
        index=None,
        training=True,
        steps_per_epoch=None,
        initial_epoch=0,
        cast_floats=None,
        cache=None,
        cache_fraction=1.0,
        cache_version=None,
        threads=0,
        pad=None,
    )
    batches = getattr(skds.DSS(x=np.arange(10)), method)
    spelt_out, plain = (
        [np.asarray(batch["x"]).tolist() for batch in batches(4, rng=0, **options)]
        for options in (released, {})
    )
    assert spelt_out == plain == [[6, 0, 7, 4], [1, 9, 5, 3], [2, 8]]
