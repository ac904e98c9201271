from pathlib import Path

import numpy as np
import pytest
from helpers import flat, numbered, rows_of

import skds
from skds import DSS

skds.register("source", "numbered")(numbered)


@skds.register("filter")
def above(data, least):
    return data["row"] >= least


def config(**sections):
    loader = {"batch_size": 4, "shuffle": False}
    return {"source": {"name": "numbered", "count": 9}, "loader": loader} | sections


def test_steps_run_in_order():
    steps = [
        {"name": "filter", "hook": {"name": "above", "least": 2}},
        {"name": "sort", "by": "y", "descending": True},
        {"name": "pick", "keys": ["row"], "where": {"y": [1, 2]}},
        {"name": "slice", "stop": 4},
        {"name": "repeat", "times": 2},
    ]
    assert list(skds.from_config(config(steps=steps))) == [DSS(row=[2, 5, 8, 4])] * 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
@pytest.mark.heavy
def test_a_file_with_every_stage(encoding):
    np.save("image.npy", [[1, 2]])
    DSS(train=dict(image=["image.npy"] * 2, y=[0, 1])).to_npy("project/données")
    text = """
        source = { name = "npy", path = "données" }
        steps = [{ name = "group", key = "train" }]
        load = { image = "npy" }
        transform = [{ name = "flip", keys = "image", probability = 1 }]
        format = { name = "dataset", x = "image", y = "y" }
        [loader]
        batch_size = 2
        workers = 1
        cache = "cache"
        sampler = { name = "quotas", by = "y", counts = [[1, 2]] }
    """
    Path("project/run.toml").write_text(text, encoding, newline="\r\n")
    ((image, y),) = skds.from_config("project/run.toml").as_numpy_iterator()
    assert (image.tolist(), y.tolist()) == ([[[2, 1]]] * 2, [1, 1])
    assert Path("project/cache").is_dir()


def test_a_mapping_is_left_as_it_was():
    given = config()
    assert flat(rows_of(skds.from_config(given))) == list(range(9))
    assert given == config()


@pytest.mark.parametrize(
    ("sections", "message"),
    [
        ({"step": []}, "Did you mean 'steps'"),
        ({"steps": ["srot"]}, "Did you mean 'sort'"),
        ({"steps": [{"name": "slice", "stpo": 1}]}, "Did you mean 'stop'"),
        ({"steps": ["repeat"]}, "missing a required argument: 'times'"),
        ({"loader": {"batchsize": 1}}, "Did you mean 'batch_size'"),
        ({"loader": {"batch_size": 1, "drop_remainder": "false"}}, "unquoted"),
        ({"loader": {"batch_size": 1, "cache_fraction": "1"}}, "cache_fraction .* a number"),
        ({"steps": [{"name": "sort", "by": "y", "descending": "false"}]}, "descending .* true"),
        ({"steps": [{"name": "slice", "stop": "12"}]}, "stop of the step 'slice' .* whole"),
        ({"steps": [{"name": "slice", "stop": True}]}, "stop of the step 'slice' .* whole"),
        ({"steps": [{"name": "pick", "where": {"y": "1"}}]}, "'1' in 'y', which holds int"),
        ({"steps": [{"name": "pick", "where": {"y": [1, 7]}}]}, "no row whose 'y' is 7"),
        ({"source": {"name": "open", "path": "a", "origin": "no"}}, "origin .* true or false"),
        ({"source": {"name": "npy", "path": "a", "allow_pickle": True}}, "Unknown option"),
        ({"source": "os.getcwd"}, "Unknown source"),
        ({"load": {"x": abs}}, "a table with a name"),
    ],
)
def test_mistakes_get_suggestions(sections, message):
    with pytest.raises(ValueError, match=message):
        skds.from_config(config(**sections))


def test_bad_toml_names_the_file():
    Path("run.toml").write_text("[source")
    with pytest.raises(ValueError, match="run.toml"):
        skds.from_config("run.toml")


def test_files_are_opened_cut_and_prepared_beside_the_configuration():
    from skds import Recipe

    data = DSS(v=[1.0, 3.0, 5.0], y=["a", "b", "b"])
    data.to_parquet("run/a.parquet")
    Recipe().encode("y").fit(data, ref=()).save("run/recipe.json")
    skds.register("filter", "above")(lambda values, than: values > than)
    Path("run/run.toml").write_text("""
        source = { name = "open", path = ["*.parquet"] }
        steps = [
            { name = "filter", hook = { name = "above", than = 2 }, columns = "v" },
            { name = "recipe", path = "recipe.json" },
        ]
        loader = { batch_size = 8, training = false }
    """)
    assert list(skds.from_config("run/run.toml")) == [DSS(v=[3.0, 5.0], y=[1, 1])]


@pytest.mark.parametrize("day", ["2024-01-02", '"2024-01-02"', "2024-01-02T01:00:00+01:00"])
def test_a_source_takes_all_options_of_open_and_pick_takes_dates(day):
    days = np.array(["2024-01-01", "2024-01-02", "2024-01-02"], "M8[D]")
    DSS(day=days, v=np.float32([0.1, 0.1, 0.2])).to_parquet("a.parquet")
    Path("run.toml").write_text(f"""
        source = {{ name = "open", path = "a.parquet", defaults = {{ paid = 3 }}, origin = true }}
        steps = [{{ name = "pick", keys = ["entry", "paid"], where = {{ day = {day}, v = 0.1 }} }}]
        loader = {{ batch_size = 8 }}
    """)
    assert list(skds.from_config("run.toml")) == [DSS(entry=[1], paid=[3])]
