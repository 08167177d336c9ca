import json
import shlex
from pathlib import Path

import polars as pl
import pytest

from kinhash.cli.main import main
from kinhash.data import synthetic

QOS = "calls.csv --kind qos --better lower"
OWN = """
from kinhash.models.baselines.simple import ItemMean

class Mine(ItemMean):
    name = "mine"
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        printed = capsys.readouterr()
        return json.loads(printed.out) if "--json" in line else printed.out + printed.err

    monkeypatch.chdir(tmp_path)
    synthetic.ratings(60, 30, times=True).to_frame().write_csv("ratings.csv")
    synthetic.implicit(60, 30).to_frame().select("user", "item").write_csv("clicks.csv")
    synthetic.qos(30, 30, failures=0.1).to_frame().write_csv("calls.csv")
    return run


def test_evaluate_takes_built_in_models_settings_and_a_file_of_ones_own(run):
    Path("=own.py").write_text(OWN)
    methods = "--method item-mean --method =own.py:Mine --method lsh --method lsh:tables=1,bits=2"
    found = run(f"evaluate ratings.csv {methods} --split time --repeats 1 --json -o out.csv")
    assert found["=own.py:Mine"]["mae"] == found["item-mean"]["mae"]
    assert found["lsh:tables=1,bits=2"]["mae"] != found["lsh"]["mae"]
    assert "'=own.py:Mine" in pl.read_csv("out.csv")["method"]


def test_ones_own_model_takes_settings_and_must_be_whole(run):
    Path("own.py").write_text(
        "from kinhash import Model, SparsityLSH as Mine\nclass Bare(Model): pass\n"
    )
    methods = "--method own.py:Mine:tables=1,bits=2 --method lsh:tables=1,bits=2"
    own, built_in = run(f"evaluate ratings.csv {methods} --repeats 1 --json").values()
    assert own["mae"] == built_in["mae"]
    assert "_learn and _score" in run("evaluate ratings.csv --method own.py:Bare", status=2)


@pytest.mark.parametrize("data", ["ratings.csv", "clicks.csv", QOS])
def test_evaluate_shows_what_suits_the_data(run, data):
    shown = run(f"evaluate {data} --repeats 2")
    assert all(word in shown for word in ("factors", "nDCG@10", "coverage", "fallback", "±"))
    assert ("RMSE" in shown) == (data != "clicks.csv")


def test_simulate_shows_each_platform_and_the_guarantee(run):
    shown = run("simulate ratings.csv --platforms 4 --epsilon 2 --audit")
    assert all(word in shown for word in ("p4", "pooled", "epsilon 2", "Epsilon is at least"))
    assert "took from the data: the catalogue, the range of values" in shown


def test_simulate_divides_users_by_an_attribute(run):
    Path("sites.csv").write_text("site,country\n" + "".join(f"{n},c{n % 2}\n" for n in range(29)))
    found = run(f"simulate {QOS} --users sites.csv --platform-by Country --json")
    sizes = {platform["name"]: platform["users"] for platform in found["platforms"]}
    assert sizes == {"c0": 15, "c1": 14, "(not stated)": 1}


def test_simulate_takes_one_file_a_platform_and_splits_by_time(run):
    for seed, name in enumerate(["north.csv", "south.2025.csv", "west.csv"]):
        rows = synthetic.implicit(30 + seed, 30, seed=seed, times=True).to_frame()
        rows.rename({"user": "customer_id"} if seed else {}).write_csv(name)
    found = run("simulate north.csv south.2025.csv west.csv --json")
    sizes = {platform["name"]: platform["users"] for platform in found["platforms"]}
    assert sizes == {"north": 30, "south": 31, "west": 32}  # The same ids are other people.
    assert list(sizes) == ["north", "south", "west"]
    assert found["split"] == "time"
    rules, gain = found["rules"]["ndcg"], found["overall"]["gains"]["ndcg"]
    assert set(rules) == {"best-sellers", "most-bought", "item-knn"}
    assert gain["rule"] == max(rules.values())


def test_a_report_for_two_platforms_says_why_it_has_no_exact_totals(run):
    run("simulate clicks.csv --platforms 2 -o report.html")
    assert "Needs at least three platforms" in Path("report.html").read_text(encoding="utf-8")


def test_the_demo_is_private_says_that_its_data_is_generated_and_shows_a_gain(run):
    steps = {step["title"]: step for step in run("demo --json")["steps"]}
    assert "generated, not real" in steps["The data"]["text"]
    assert "latest events" in steps["What it gained"]["text"]
    assert "Differential privacy with epsilon 4" in steps["The promise"]["text"]
    (rows,) = steps["What it gained"]["tables"].values()
    for small in rows[1:3]:
        assert small["pooled"] > small["together"] > max(small["alone"], small["simple rule"])
        assert small["95% interval"].startswith("+")
    assert "\nWorth it" in steps["What it gained"]["text"]
    before, after = (next(iter(steps[step]["tables"].values())) for step in ("Recommend", "Update"))
    assert before[0]["item"] not in [row["item"] for row in after]


@pytest.mark.parametrize(("method", "step"), [("lsh", "probe_depth"), ("simhash", "pearson")])
def test_the_demo_walks_through_a_papers_protocol(run, method, step):
    shown = run(f"demo --method {method} --privacy paper")
    assert all(word in shown for word in ("2. Index", "3. Neighbours", step, "6. Update"))


@pytest.mark.parametrize("data", ["clicks.csv", QOS])
def test_the_demo_takes_a_file(run, data):
    shown = run(f"demo {data}")
    assert "6. Update" in shown
    assert "generated" not in shown


def test_reproduce_says_when_its_data_is_a_sample(run):
    synthetic.qos(40, 100).to_frame().write_csv("rt_sample.csv")
    found = run("reproduce simhash --data . --quick --repeats 2 -o out --json")
    assert "is a sample" in found["notes"][1]
    assert sorted(map(Path, found["files"])) == sorted(Path("out").iterdir())


@pytest.mark.parametrize(
    ("line", "reason"),
    [
        ("evaluate clicks.csv --metric rmse", "implicit data holds no ratings"),
        ("evaluate clicks.csv --split time", "has no times"),
        ("evaluate ratings.csv --method svd", "no method"),
        ("evaluate ratings.csv --method lsh:size=3", "no setting size"),
        ("evaluate ratings.csv --method none.py:Mine", "no file none.py"),
        ("evaluate ratings.csv --method own.py", "own.py:MyModel"),
        ("evaluate ratings.csv -o ratings.csv", "also an input"),
        ("simulate ratings.csv --platforms 3 --platform-by time", "not both"),
        ("simulate ratings.csv clicks.csv --platforms 3", "each file is one platform"),
        ("simulate ratings.csv ./ratings.csv", "named twice"),
        ("simulate ratings.csv clicks.csv", "clicks.csv"),
        ("evaluate ratings.csv --test nothing.csv", "nothing.csv"),
        ("simulate ratings.csv --platforms 61", "60 users"),
        ("simulate ratings.csv --platform-by country", "country"),
        ("simulate ratings.csv --privacy paper", "use method lsh or simhash"),
        ("simulate ratings.csv --platforms 2 --privacy aggregate", "needs 3 members"),
        ("simulate ratings.csv -o report.pdf", ".html"),
        ("reproduce minhash", "no paper"),
        ("reproduce simhash --data .", "does not hold wsdream"),
        ("reproduce lsh -o ratings.csv/figures", "not a writable folder"),
    ],
)
def test_a_mistake_is_named(run, line, reason):
    assert reason in run(line, status=2)
