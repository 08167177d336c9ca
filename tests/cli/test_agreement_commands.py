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


def test_an_agreement_is_written_shown_and_signed(run):
    run(f"{NEW} --kind ratings --range 1:5 --relay https://localhost:8443")
    fingerprint = Agreement.load("terms.json").fingerprint
    shown = run("agreement show terms.json").out
    assert fingerprint in shown
    assert "Only noisy sums" in shown
    assert (
        "not " + "0" * 16
        in run(f"agreement accept north terms.json --fingerprint {'0' * 16}", 2).err
    )
    assert "voids" not in run(f"agreement accept north terms.json --fingerprint {fingerprint}").err
    run("agreement accept south terms.json")
    assert "not among" in run("agreement accept west terms.json", 2).err
    facts = json.loads(run("agreement show terms.json --json").out)
    assert (facts["fingerprint"], list(facts["signatures"])) == (fingerprint, ["north", "south"])
    assert "exists already" in run(f"{NEW} --kind implicit", 2).err


def test_accepting_exact_sums_says_that_it_voids_the_guarantee(run):
    values = "--range rt=0:20 --range tp=0:900 --better rt=lower --better tp=higher"
    run(f"{NEW} --member west --kind qos {values} --privacy aggregate")
    assert Agreement.load("terms.json").value_range == {"rt": (0, 20), "tp": (0, 900)}
    assert "voids" in run("agreement accept west terms.json").err


def test_a_node_that_holds_another_kind_is_told_the_way_out(run, tmp_path):
    (tmp_path / "sales.csv").write_text("customer,sku,quantity\na,sku1,2\nb,sku1,1\nb,sku2,1\n")
    run(f"{NEW} --kind implicit")
    assert "--kind implicit" in run("node import north sales.csv").err
    assert "--replace --kind implicit" in run("agreement accept north terms.json").err
    assert "--replace" in run("node import north sales.csv --kind implicit", 2).err
    run("node import north sales.csv --replace --kind implicit")
    assert "--replace" not in run("agreement accept north terms.json").err


def test_a_node_refuses_more_than_its_cap(run):
    run(f"{NEW} --kind implicit --epsilon 8")
    assert "cap is epsilon 4" in run("agreement accept north terms.json", 2).err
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
    run("agreement accept west next.json")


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
