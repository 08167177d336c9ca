import json
import os
import pty
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import kinhash as kh
from kinhash.cli.main import COMMANDS, main
from kinhash.data import synthetic
from kinhash.models.registry import MODELS


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("commands")
    ratings = synthetic.ratings(80, 40, times=True, text_ids=True)
    calls = synthetic.qos(30, 20, values=["rt", "tp"], failures=0.1)
    for name, data in {"ratings": ratings, "calls": calls}.items():
        data.to_frame().write_csv(folder / f"{name}.csv")
        kh.Recommender().fit(data).save(folder / f"{name}.kinhash")
    return folder


@pytest.fixture
def run(folder, monkeypatch, capsys):
    monkeypatch.chdir(folder)

    def run(line, status=0):
        assert main(line.split()) == status
        shown = capsys.readouterr()
        if status:
            assert not shown.out
            return shown.err
        return json.loads(shown.out) if "--json" in line else shown.out

    return run


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_is_listed_and_has_help(run, command):
    assert COMMANDS[command] in run("--help")
    assert f"Usage: kinhash {command}" in run(f"{command} --help")


def test_bounds_apply_to_everyone(run, capsys):
    model = kh.load("calls.kinhash")
    users = model.data.users.values.tolist()
    limit = sorted(model.recommend(user, 1, weights={"rt": 1}).scores[0] for user in users)[10]
    tops = {user: model.recommend(user, 1, require={"rt": f"<={limit}"}) for user in users}
    assert main(f"recommend calls.kinhash --all -n 1 --require rt<={limit} --json".split()) == 0
    shown = capsys.readouterr()
    best = {row["user"]: [row["item"]] for row in json.loads(shown.out)}
    assert best == {user: top.ids for user, top in tops.items() if top.ids}
    assert 0 < shown.err.count("nearest miss") == len(users) - len(best) < len(users)
    assert run("recommend calls.kinhash --all --require rt<=-1 --json") == []


def test_inspect_says_what_was_understood(run):
    Path("odd.txt").write_text("Export\nKunde;userId;sku;stars\nk;a;x;2,5\nk;a;x;4\nk;b;x;\n")
    facts = run("inspect odd.txt --json")
    assert facts["columns"]["unused"] == ["Kunde"]
    assert [facts[key] for key in ("separator", "title_lines", "repeats", "skipped")] == [
        ";",
        1,
        1,
        1,
    ]
    assert "the latest rating counts" in run("inspect odd.txt")


def test_reading_options_reach_the_reader(run):
    facts = run("inspect calls.csv --kind qos --better rt=lower --better tp=higher --json")
    assert [value["better"] for value in facts["values"]] == ["lower", "higher"]
    assert facts["values"][0]["failed"] > 0
    facts = run("inspect ratings.csv --no-value --no-time --user item --item 0 --json")
    assert (facts["kind"], facts["time"], facts["items"]) == ("implicit", None, 80)


@pytest.mark.parametrize("method", MODELS)
def test_fit_takes_every_model(run, method):
    assert run(f"fit ratings.csv -o m --method {method} --seed 3 --json")["users"] == 80
    assert (kh.load("m").name, kh.load("m").seed) == (method, 3)


def test_fit_takes_settings_and_tables(run):
    run("fit ratings.csv -o m --method lsh --refine --set tables=3 --set probe-depth=1")
    model = kh.load("m")
    assert (model.refine, model.tables, model.probe_depth) == (True, 3, 1)
    Path("items.csv").write_text("item,available\nnew,yes\ni3,no\n")
    run("fit ratings.csv -o m --half-life 90d --items items.csv")
    listed = run("recommend m u1 -n 99 --include-seen --json")["ids"]
    assert ("new" in listed, "i3" in listed, kh.load("m").half_life) == (True, False, "90d")


@pytest.mark.parametrize(
    ("line", "arguments"),
    [
        ("ratings.kinhash u7 -n 3", {"user": "u7", "n": 3}),
        ("ratings.kinhash nobody", {"user": "nobody"}),
        ("ratings.kinhash --history i1=5 --history zz=1", {"history": {"i1": 5, "zz": 1}}),
        ("ratings.kinhash --history i1 --history i2", {"history": ["i1", "i2"]}),
        (
            "ratings.kinhash u7 --candidate i1 --candidate i2 --exclude i2 --include-seen",
            {"user": "u7", "candidates": ["i1"], "include_seen": True},
        ),
        (
            "calls.kinhash 7 --weight rt=0.7 --weight tp=0.3 --require rt<=1 --confidence 0.8",
            {
                "user": 7,
                "weights": {"rt": 0.7, "tp": 0.3},
                "require": {"rt": "<=1"},
                "confidence": 0.8,
            },
        ),
    ],
)
def test_recommend_answers_as_the_library_does(run, line, arguments):
    expected = kh.load(line.split()[0]).recommend(**arguments)
    assert run(f"recommend {line} --json") == expected.as_dict()
    listed = [row.split()[1] for row in run(f"recommend {line}").splitlines()[1:]]
    assert listed == list(map(str, expected.ids))


def test_all_lists_predictions_and_reasons(run):
    model = kh.load("ratings.kinhash")
    run("recommend ratings.kinhash --all -n 2 -o lists.parquet")
    assert pl.read_parquet("lists.parquet").equals(model.recommend_all(2))
    Path("pairs.csv").write_text("u1;i2\nnobody;i2\n")
    found = run("predict ratings.kinhash pairs.csv --quantile 0.9 --json")
    expected = model.predict(["u1", "nobody"], "i2", quantile=0.9)
    assert [row["prediction"] for row in found] == pytest.approx(expected)
    assert [row["fallback"] for row in found] == [False, True]
    assert run("explain ratings.kinhash u1 --json") == model.explain("u1").as_dict()
    assert model.explain("u1", "i2").summary in run("explain ratings.kinhash u1 i2")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("fitt", "Did you mean 'fit'"),
        ("fit ratings.csv", "--output"),
        ("fit absent.csv -o m", "cannot read absent.csv"),
        ("fit ratings.csv -o ratings.csv", "also an input"),
        ("fit ratings.csv -o absent/m", "folder that exists"),
        ("fit ratings.csv -o m --method x", "no method"),
        ("fit ratings.csv -o m --refine", "no setting refine"),
        ("fit ratings.csv -o m --method lsh --set tables=many", "integer"),
        ("recommend ratings.csv u1", "not a kinhash model"),
        ("recommend ratings.kinhash u1 --history i1=good", "NAME=NUMBER"),
        ("recommend calls.kinhash 1 --require rt", "rt<=0.2"),
        ("recommend ratings.kinhash --all -o lists.xlsx", ".csv or .parquet"),
        ("datasets fetch nothing", "no data set"),
    ],
)
def test_a_users_error_has_status_2_and_a_cause(run, line, message):
    assert message in run(line, status=2)


def test_users_text_stays_text(run):
    items = ["[bold red]x[/]", "[/oops]", "=1+1", "\x1b[2Jwipe", "x" * 200]
    kh.Recommender().fit([("a", "seen")] + [("b", item) for item in items]).save("m")
    shown = run("recommend m a")
    assert all(item.replace("\x1b", "\\x1b") in shown for item in items)
    run("recommend m --all -o lists.csv")
    assert "'=1+1" in pl.read_csv("lists.csv")["item"]


@pytest.mark.parametrize(
    "line", ["--help", "recommend ratings.kinhash u1", "recommend calls.kinhash 1"]
)
def test_short_commands_load_nothing_heavy(folder, line):
    script = f"import sys; from kinhash.cli.main import main; assert not main({line.split()})\n"
    script += "print(*sys.modules, file=sys.stderr)"
    done = subprocess.run(
        [sys.executable, "-c", script], cwd=folder, capture_output=True, text=True, check=True
    )
    assert not {"numba", "polars", "scipy", "cryptography"} & set(done.stderr.split())


def test_progress_goes_to_a_terminal_and_never_into_the_result(folder):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "kinhash", "inspect", "ratings.csv", "--json"]
    streams = {"stdout": subprocess.PIPE, "stderr": terminal}
    done = subprocess.run(command, cwd=folder, env=os.environ | {"TERM": "xterm"}, **streams)
    os.close(terminal)
    assert b"Reading" in os.read(screen, 1 << 16)
    assert json.loads(done.stdout)["users"] == 80
    os.close(screen)


def test_a_shop_s_questions_as_flags(run, folder):
    data = synthetic.implicit(80, 40, text_ids=True)
    shelves = {"item": data.items.texts, "shelf": ["a", "b"] * 20, "price": range(40)}
    model = kh.Recommender().fit(data, items=pl.DataFrame(shelves))
    model.save(folder / "shop.kinhash")
    where = "--where shelf=a --where shelf=b --where price>3 --where price<=30"
    for line, top in {
        "recommend shop.kinhash": model.recommend(),
        "recommend shop.kinhash u1 --only-seen": model.recommend("u1", only_seen=True),
        "recommend shop.kinhash --basket i1 --basket i2": model.recommend(basket=["i1", "i2"]),
        "recommend shop.kinhash --history i2 --history i1": model.recommend(history=["i2", "i1"]),
        f"recommend shop.kinhash u1 {where}": model.recommend("u1", where={"price": ">3 <=30"}),
        "similar shop.kinhash i1 --max-per shelf=2": model.similar_items(
            "i1", max_per={"shelf": 2}
        ),
    }.items():
        found = run(f"{line} --json")
        assert (found["ids"], found["attributes"]) == (top.ids, top.attributes)
        assert top.ids
    assert run("similar shop.kinhash i1").split()[:5] == ["rank", "item", "score", "shelf", "price"]
    assert "signal" in (table := run("explain shop.kinhash u1").splitlines()[1].split())
    assert table[-2:] == ["shelf", "price"]
    assert "implicit data; only a Recommender of QoS" in run("probes shop.kinhash u1", 2)


def test_a_table_or_a_category_that_has_no_effect_is_pointed_out(run, capsys):
    Path("strangers.csv").write_text("sku,aisle\nA1,tea\nA2,tea\n")
    Path("aisles.csv").write_text("sku,aisle\ni1,tea\ni2,tea\n")
    for table in ("strangers.csv", "aisles.csv"):
        assert main(["fit", "ratings.csv", "--items", table, "-o", "aisles.kinhash"]) == 0
        assert ("No id of --items" in capsys.readouterr().err) == (table == "strangers.csv")
    simulate = "simulate ratings.csv --platforms 2 --category aisle --items"
    assert "gives no item a category" in run(f"{simulate} strangers.csv", 2)
    assert main(f"{simulate} aisles.csv".split()) == 0
    assert "--category changed nothing" in capsys.readouterr().err


def test_dated_calls_are_not_asked_for_a_time(run):
    Path("dated.csv").write_text("site,mirror,rt,time\na,x,1,2025-01-01\na,x,2,2025-01-02\n")
    shown = run("inspect dated.csv --kind qos --better lower")
    assert "latest count most" in shown
    assert "--time" not in shown
