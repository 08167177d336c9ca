import numpy as np
import polars as pl
import pytest

import kinhash as kh
from kinhash.data import synthetic
from kinhash.evaluation.papers import lsh, simhash
from kinhash.evaluation.papers.claims import Judge
from kinhash.evaluation.papers.experiment import COLUMNS, Measurements, subset
from kinhash.evaluation.reproduction import reproduce

DATA = {"lsh": synthetic.ratings(60, 40), "simhash": synthetic.qos(60, 200)}


@pytest.fixture(scope="module", params=DATA)
def found(request):
    return reproduce(request.param, DATA[request.param], quick=True, repeats=2)


def test_figures_and_numbers_are_written(found, tmp_path):
    files = found.save(tmp_path / "new")
    assert sum(file.read_bytes().startswith(b"\x89PNG") for file in files) == 4
    repeats, numbers, claims = (pl.read_csv(file) for file in files[:3])
    first = {"sweep": "users", "x": repeats["x"][0], "method": "Recommender", "metric": "mae_all"}
    assert numbers.filter(**first)["value"][0] == pytest.approx(
        repeats.filter(**first)["value"].mean()
    )
    assert claims["held"].to_list() == [claim.held for claim in found.claims]
    assert {claim.figure for claim in found.claims} == {"3", "4", "5", "6"}
    assert "not the paper's" in str(found)


def as_the_lsh_paper_says(sweep, x, method, metric):
    if sweep.startswith("bits"):
        return 1 + int(method.removeprefix("L = ")) / 10 - x / 20
    place = {"Random": 0, "WSRec": 2, "SparsityLSH": 1}.get(method, 3)
    return {"mae": [3, 1, 2, 2], "success": [100, 97, 100, 80]}.get(metric, [1, 1.5, 5, 9])[place]


def as_the_simhash_paper_says(sweep, x, method, metric):
    x /= 60 if sweep == "users" else 200
    ours = method == "SimHashCF"
    return {
        "request_ms": 0.1 if ours else 1 + x,
        "friends": x * (10 if sweep == "users" else 1),
        "failure": 8 * (1 - x),
    }.get(metric, 1 if ours or method == "UPCC" else 2)


def test_the_marks_follow_the_numbers(found):
    paper, says = (lsh, as_the_lsh_paper_says)
    if found.paper == "simhash":
        paper, says = simhash, as_the_simhash_paper_says
    frame = found.numbers.frame
    ideal = np.array([says(*row) for row in frame["sweep", "x", "method", "metric"].rows()])

    def marks(values):
        claims = paper.PAPER.claims(Measurements(frame.with_columns(value=values)))
        return {text: one.held for figure in claims.values() for text, one in figure.items()}

    assert all(marks(ideal).values())
    assert all(" approaches " in t or " close " in t for t, held in marks(50.0).items() if held)


def judge(**tables):
    rows = [
        ("s", x, r, n, "m", 1.0 * t[x][r]) for n, t in tables.items() for x, r in np.ndindex(4, 3)
    ]
    return Judge(Measurements(pl.DataFrame(rows, COLUMNS, orient="row")), ["s"], "m")


def test_a_difference_within_chance_or_reversed_at_one_point_does_not_hold():
    found = judge(
        a=[[1, 1, 1]] * 4, b=[[2, 2.1, 1.9]] * 4, c=[[0, 1, 3]] * 4, d=[[9] * 3] * 3 + [[0] * 3]
    )
    assert [found.below("a", other).held for other in "bcd"] == [True, False, False]
    assert "within chance" in found.below("a", "c").evidence


def test_growth_is_linear_only_along_a_straight_line():
    found = judge(line=[[x] * 3 for x in range(4)], jump=[[x // 3] * 3 for x in range(4)])
    assert found.trend("line", 1, linear=True).held
    assert found.trend("jump", 1).held
    assert not found.trend("jump", 1, linear=True).held
    assert not found.trend("line", -1).held


def test_larger_subsets_hold_the_smaller():
    small, large = (subset(DATA["lsh"], users, 30, seed=1) for users in (10, 20))
    assert (len(small.users), len(small.items)) == (10, 30)
    assert set(small.users) < set(large.users)


def test_data_of_another_kind_is_refused():
    with pytest.raises(kh.KinhashError, match="needs qos data"):
        reproduce("simhash", DATA["lsh"])
