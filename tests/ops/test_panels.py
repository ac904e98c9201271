"""Windows and backtests of many series, against pandas."""

import numpy as np
import pandas as pd
import pytest
from helpers import each_kind

from skds import DSS

SERIES = ["store", "item"]


def panel(times, seed=0, kept=0.9):
    """Series with a few holes, stored time by time."""
    rng = np.random.default_rng(seed)
    index = pd.MultiIndex.from_product([times, ["b", "a"], [2, 1]], names=["t", *SERIES])
    frame = index.to_frame(index=False)
    frame["place"], frame["y"] = np.arange(len(frame)) // 4, np.arange(len(frame))
    return frame[rng.random(len(frame)) < kept].reset_index(drop=True)


def shifted(frame, length, ahead):
    """Each window's values of y and then its targets, with pandas's shift."""
    frame = frame.sort_values("place")
    groups, lags = frame.groupby(SERIES), [*range(length - 1, -1, -1), *(-n for n in ahead)]
    wide = pd.concat([groups["y"].shift(lag) for lag in lags], axis=1)
    is_whole = (
        groups["place"].shift(lags[-1]) - groups["place"].shift(lags[0]) == lags[0] - lags[-1]
    )
    return sorted(wide[is_whole].astype(int).to_numpy().tolist())


def cut(data, step, **options):
    horizon = {"target": ("y", [1, 3])}
    return data.windows(4, series=SERIES, time="t", step=step, horizon=horizon, **options)


def rows_of(windows):
    return sorted(np.hstack([windows["y"][:], windows["target"][:]]).tolist())


@pytest.mark.parametrize(
    ("start", "step", "zone"),
    [
        ("2024-03-20", "1D", "Europe/Berlin"),
        ("2024-10-15", "1D", "Europe/Berlin"),
        ("2024-10-15", "1D", None),
        ("2024-10-26 15:00", "h", "Europe/Berlin"),
        ("2023-01-01", "MS", "America/New_York"),
        ("2023-01-31", "ME", None),
        ("2024-03-01", "B", "America/New_York"),
        ("2024-03-04", pd.DateOffset(months=1), "+02:00"),
    ],
)
def test_windows_follow_the_calendar(start, step, zone):
    frame = panel(pd.date_range(start, periods=40, freq=step, tz=zone))
    expected = shifted(frame, 4, [1, 3])
    assert len(expected) > 30
    assert rows_of(cut(DSS.from_pandas(frame).shuffle(0), step)) == expected


def test_a_day_whose_midnight_does_not_exist_ends_no_series():
    days = pd.date_range("2018-10-30", periods=12)
    days = days.tz_localize("America/Sao_Paulo", nonexistent="shift_forward")
    assert DSS(t=pd.Series(days)).windows(3, time="t", step="D").blen == 10


def test_weeks_start_on_any_day_and_dates_need_no_zone():
    mondays = np.datetime64("2024-01-01") + 7 * np.array([0, 1, 2, 4, 5])
    assert DSS(t=mondays).windows(2, time="t", step="W").blen == 3
    months = np.datetime64("2024-01") + np.array([0, 1, 2, 4, 5])
    assert DSS(t=months).windows(2, time="t", step="MS").blen == 3


@each_kind
def test_every_later_row_is_forecast_from_its_context(kind):
    frame = panel(np.arange(60))
    parts = kind(DSS.from_pandas(frame)).split(time="t", at={"valid": 40})
    windows = cut(parts, 1, static=SERIES, context=True)
    whole, first = shifted(frame, 4, [1, 3]), frame.y[frame.t >= 40].min()
    assert rows_of(windows["train"]) == [row for row in whole if row[-1] < first]
    assert rows_of(windows["valid"]) == [row for row in whole if row[-2] >= first]
    owners = frame.set_index("y").loc[windows["valid", "y"][:, 0]]
    assert [windows["valid", name].tolist() for name in SERIES] == owners[SERIES].T.values.tolist()


def test_equal_times_in_one_series_are_refused():
    with pytest.raises(ValueError, match="two rows at the time"):
        DSS.from_pandas(panel(np.arange(9))).windows(2, series="store", time="t")


@pytest.mark.parametrize(("step", "words"), [("fortnight", "frequency"), ("-1D", "negative")])
def test_a_step_that_is_no_length_of_time_is_refused(step, words):
    with pytest.raises(ValueError, match=words):
        DSS(t=pd.Series(pd.date_range("2024", periods=3, tz="CET"))).windows(2, time="t", step=step)


def test_a_gap_counts_days_of_the_zone():
    days = pd.Series(pd.date_range("2024-10-20", "2024-10-31", tz="Europe/Berlin"))
    parts = DSS(t=days, day=days.dt.day).split(time="t", at={"valid": days[9]}, gap="3D")
    assert (parts["train", "day"].max(), parts["valid", "day"].min()) == (25, 29)


def spans(folds):
    return [[(int(p["n"][:].min()), int(p["n"][:].max())) for p in parts] for parts in folds]


@pytest.mark.parametrize("unit", [1, 0.1, np.timedelta64(1, "D"), "1D"])
@pytest.mark.parametrize("gap", [0, 2])
def test_a_backtest_has_the_folds_of_scikit_learn(unit, gap):
    from sklearn.model_selection import TimeSeriesSplit

    n = np.arange(50)
    if isinstance(unit, str):
        t, length = pd.Series(pd.date_range("2024-09-20", periods=50, tz="CET")), "{}D".format
    else:
        t, length = n * unit, lambda count: count * unit
    folds = DSS(t=t, n=n).shuffle(0).folds
    for most in (None, 10):
        theirs = TimeSeriesSplit(3, test_size=7, gap=gap, max_train_size=most).split(n)
        sizes = dict(size=length(7), gap=length(gap), train_size=most and length(most))
        ours = [(fold["train"], fold["valid"]) for fold in folds(3, time="t", **sizes)]
        assert spans(ours) == [[(rows[0], rows[-1]) for rows in pair] for pair in theirs]


@pytest.mark.parametrize("months", ["MS", "ME"])
@pytest.mark.parametrize(("end", "step"), [("2024-11-30 23:00", "h"), ("2024-11-01", "MS")])
def test_months_of_a_backtest_are_whole(months, end, step):
    t = pd.Series(pd.date_range("2024-01-01", end, freq=step, tz="Europe/Berlin"))
    options = dict(time="t", size=months, train_size=f"3{months}", test=True)
    folds = DSS(t=t, n=t.dt.month).folds(2, **options)
    for first, fold in zip((9, 10), folds, strict=True):
        wanted = {"train": (first - 3, first - 1), "valid": (first,) * 2, "test": (first + 1,) * 2}
        for part, ends in wanted.items():
            assert fold[part].blen == t.dt.month.between(*ends).sum()
            assert spans([[fold[part]]]) == [[ends]]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (dict(size=2), "needs time="),
        (dict(time="t", size=0), "more than nothing"),
        (dict(time="t", size=2), "no rows in the period"),
        (dict(time="t", size=7), "no rows before the period"),
    ],
)
def test_a_backtest_that_does_not_fit_is_refused(options, words):
    with pytest.raises(ValueError, match=words):
        DSS(t=[0, 1, 2, 8, 9]).folds(2, **options)


def test_windows_and_histories_of_times_keep_their_zone():
    t = pd.Series(pd.date_range("2024-10-26", periods=3, tz="Europe/Berlin"))
    data = DSS(t=t, s=[0, 0, 0])
    later = data.windows(1, horizon={"day": ("t", [1, 2])}).to_pandas()["day"]
    earlier = data.history("t", by="s", time="t", last=2).to_pandas()["t_history"]
    assert list(map(str, later[0])) == list(map(str, t[1:]))
    assert list(map(str, earlier[2])) == list(map(str, t[:2]))
    back = DSS.from_pandas(later.to_frame())["day"][0]
    assert np.array_equal(back, t.dt.tz_convert(None).to_numpy()[1:])


def test_a_history_may_be_static():
    data = DSS(t=np.arange(5), s=np.zeros(5)).history("t", by="s", time="t", last=2, into="seen")
    assert data.windows(3, static="seen")["seen"].tolist() == [[0, 1], [1, 2], [2, 3]]


def test_a_step_of_one_month_joins_the_ends_of_months():
    ends = np.array(["2020-01-31", "2020-02-29", "2020-03-31", "2020-05-31", "2020-06-30"], "M8[D]")
    windows = DSS(t=ends, x=np.arange(5)).windows(2, time="t", step=pd.DateOffset(months=1))
    assert windows["x"][:].tolist() == [[0, 1], [1, 2], [3, 4]]


@pytest.mark.parametrize("day", ["2024-08-01", "2024-08-02", "2024-08-15"])
@pytest.mark.parametrize(
    ("gap", "length"),
    [
        ("ME", {"months": 1}),
        ("MS", {"months": 1}),
        ("2ME", {"months": 2}),
        ("QE", {"months": 3}),
        ("W-MON", {"weeks": 1}),
    ],
)
def test_a_gap_is_a_whole_period_on_any_date(day, gap, length):
    t = pd.date_range("2024-01-01", "2024-09-30").to_numpy()
    train = DSS(t=t).split(time="t", at={"valid": day}, gap=gap)["train"]
    assert train.blen == (t < pd.Timestamp(day) - pd.DateOffset(**length)).sum()


@pytest.mark.parametrize(("day", "step"), [(15, "MS"), (31, "MS"), (1, "ME")])
def test_months_on_other_dates_are_told_of_a_step_that_fits(day, step):
    t = [pd.Timestamp(2024, 1, day) + pd.DateOffset(months=n) for n in range(12)]
    data = DSS(t=pd.DatetimeIndex(t).to_numpy())
    with pytest.raises(ValueError, match=r"DateOffset\(months=1\)"):
        data.windows(3, time="t", step=step)
    assert data.windows(3, time="t", step=pd.DateOffset(months=1)).blen == 10
