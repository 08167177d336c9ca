import io
import json
import shlex

import pytest

from kinhash import Agreement
from kinhash.cli.main import main

NEW = "agreement new -o terms.json --items items.csv --member north --member south/member.json"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(line, status=0):
        assert main(shlex.split(line)) == status
        return capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    (tmp_path / "items.csv").write_text("item\n" + "\n".join(f"sku{at}" for at in range(500)))
    for name in ("north", "south", "west"):
        run(f"node init {name} --name {name}")
    return run


def accept(name, path="terms.json"):
    return f"agreement accept {name} {path} --fingerprint {Agreement.load(path).fingerprint}"


def accepted(run, name):
    return [
        one["fingerprint"]
        for one in json.loads(run(f"node status {name} --json").out)["agreements"]
    ]


@pytest.mark.parametrize(("answer", "status"), [("y", 0), ("", 2)])
def test_at_a_terminal_the_whole_fingerprint_is_confirmed(run, monkeypatch, answer, status):
    run(f"{NEW} --kind implicit")
    monkeypatch.setattr("sys.stdin", terminal := io.StringIO(f"{answer}\n"))
    terminal.isatty = lambda: True
    fingerprint = Agreement.load("terms.json").fingerprint
    assert fingerprint in run("agreement accept north terms.json", status).err
    assert accepted(run, "north") == [fingerprint] * (not status)


def test_a_withdrawn_agreement_is_not_synced_until_it_is_accepted_again(run):
    run(f"{NEW} --kind implicit --relay https://localhost:1")
    assert "has not accepted" in run("agreement withdraw north terms.json", 2).err
    run(accept("north"))
    run("agreement withdraw north terms.json")
    assert not accepted(run, "north")
    assert "no agreement" in run("node sync north", 2).err
    named = Agreement.load("terms.json").fingerprint
    assert "withdrawn" in run(f"node sync north --agreement {named}", 2).err
    run(accept("north"))
    assert accepted(run, "north") == [named]


def test_the_terms_of_time_and_quorum_are_flags(run):
    flags = "--period month --max-syncs 4 --ordered --recent 14d --quorum all --wait 1h"
    assert "first 4 active periods" in run(f"{NEW} --kind implicit {flags}").out
    terms = Agreement.load("terms.json")
    assert (terms.ordered, terms.window, terms.wait_seconds) == (True, 14 * 86400, 3600)
    run(accept("north"))  # within a cap for life
    run("node init east")
    more = "--add-member west --add-member east --quorum 3"
    shown = run(f"agreement amend terms.json -o next.json {more}").out
    assert "3 members go ahead" in shown
    assert "1.06 times as large" in shown  # the square root of (3 / 2) / (4 / 3)


def test_an_agreement_is_written_shown_and_signed(run):
    run(f"{NEW} --kind ratings --range 1:5 --relay https://localhost:8443")
    fingerprint = Agreement.load("terms.json").fingerprint
    shown = run("agreement show terms.json").out
    assert fingerprint in shown
    assert "Only noisy sums" in shown
    for wrong, words in [("0" * 64, "not 000"), (fingerprint[:63], "all 64"), ("''", "all 64")]:
        assert words in run(f"agreement accept north terms.json --fingerprint {wrong}", 2).err
    assert "--fingerprint" in run("agreement accept north terms.json", 2).err
    assert not accepted(run, "north")
    run(accept("north"))
    run(f"agreement accept south terms.json --fingerprint {fingerprint.upper()}")
    assert "not among" in run(accept("west"), 2).err
    facts = json.loads(run("agreement show terms.json --json").out)
    assert (facts["fingerprint"], list(facts["signatures"])) == (fingerprint, ["north", "south"])
    assert "exists already" in run(f"{NEW} --kind implicit", 2).err


def test_terms_that_void_the_guarantee_need_a_flag_before_anything_is_stored(run):
    values = "--range rt=0:20 --range tp=0:900 --better rt=lower --better tp=higher"
    run(f"{NEW} --member west --kind qos {values} --privacy aggregate")
    assert Agreement.load("terms.json").value_range == {"rt": (0, 20), "tp": (0, 900)}
    assert "voids" in run(accept("west"), 2).err
    assert (accepted(run, "west"), Agreement.load("terms.json").signatures) == ([], {})
    run(f"{accept('west')} --without-guarantee")
    assert accepted(run, "west")


def test_a_node_that_holds_another_kind_is_told_the_way_out(run, tmp_path):
    (tmp_path / "sales.csv").write_text("customer,sku,quantity\na,sku1,2\nb,sku1,1\nb,sku2,1\n")
    run(f"{NEW} --kind implicit")
    assert "customer" in run("node import north sales.csv --kind ratings").err  # among the roles
    assert "--replace --kind implicit" in run(accept("north")).err
    assert "--replace" in run("node import north sales.csv --kind implicit", 2).err
    run("node import north sales.csv --replace --kind implicit")
    assert "--replace" not in run(accept("north")).err


def test_a_node_refuses_more_than_its_cap(run):
    run(f"{NEW} --kind implicit --epsilon 8")
    assert "cap is epsilon 4" in run(accept("north"), 2).err
    assert Agreement.load("terms.json").signatures == {}


def test_the_forecast_names_alternatives_when_noise_would_swamp(run):
    assert "swamp" in run(f"{NEW} --kind implicit --expected-users 60").out
    assert "swamp" not in run("agreement show terms.json --expected-users 100000").out


def test_an_amendment_adds_items_and_changes_members(run, tmp_path):
    run(f"{NEW} --kind implicit --method lsh --set tables=4")
    (tmp_path / "spring.txt").write_text("sku1\nsku900\n")
    changes = "--items spring.txt --add-member west --remove-member south"
    run(f"agreement amend terms.json -o next.json {changes}")
    first, second = Agreement.load("terms.json"), Agreement.load("next.json")
    assert (len(second.items), list(second.members)) == (501, ["north", "west"])
    assert (second.federation, second.settings) == (first.fingerprint, {"tables": 4})
    run(accept("west", "next.json"))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--kind ratings", "needs a value_range"),
        ("--kind ratings --range 1-5", "LOW:HIGH"),
        ("--kind implicit --relay http://localhost", "https://"),
        ("--kind implicit --member items.csv", "not a node's"),
        ("--kind implicit --relay-certificate items.csv", "certificate cannot be used"),
        ("--kind clicks", "choose from"),
    ],
)
def test_bad_options_are_named(run, tmp_path, options, words):
    assert words in run(f"{NEW} {options}", 2).err
    assert not (tmp_path / "terms.json").exists()


def test_items_without_a_category_are_counted(run, tmp_path):
    (tmp_path / "items.csv").write_text("Nummer,Waren Gruppe,Regal\nA1,tea,\nA2,tea,\nA3,,\n")
    new = f"{NEW} --kind implicit --category"
    assert "gives no item a category" in run(f"{new} Regal", 2).err
    assert "1 of 3 items have no category" in run(f"{new} waren_gruppe").err
    assert Agreement.load("terms.json").catalogue.texts == ["A1", "A2", "A3"]
    amend = "agreement amend terms.json -o next.json --items more.csv"
    (tmp_path / "more.csv").write_text("sku\n")
    assert "more.csv is empty" in run(amend, 2).err
    (tmp_path / "more.csv").write_text("sku\nA4\n")
    assert "2 of 4 items have no category" in run(amend).err
