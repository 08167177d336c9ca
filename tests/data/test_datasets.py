import hashlib
import threading
import zipfile
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import datasets

RULE = "=" * 20 + "\t\t\r\n"
# Made-up rows in the published layouts.
ARCHIVES = {
    "ml-1m": {
        "ml-1m/ratings.dat": "1::5::4::978300760\n2::6::3::978302109\n",
        "ml-1m/movies.dat": "5::Été, L' (1999)::Drama|War\n6::Two: A Film (2000)::Drama\n",
    },
    "wsdream": {
        "dataset1/rtMatrix.txt": "0.5\t-1\t2.0\t\n0.25\t1.5\t-1\t\n",
        "dataset1/tpMatrix.txt": "9.5\t-1\t8.0\t\n-1\t-1\t7.5\t\n",
        "dataset1/userlist.txt": f"[User ID]\t[IP Address]\t[Country]\r\n{RULE}"
        "0\t192.0.2.1\tPerú\r\n1\t192.0.2.2\tChile\r\n",
    },
}


@pytest.fixture
def published(tmp_path, monkeypatch):
    """Points the data sets at archives on a local server, and gives their folder."""
    site = tmp_path / "site"
    site.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=site)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        for name, entry in list(datasets.SETS.items()):
            with zipfile.ZipFile(site / name, "w") as archive:
                for inside, text in ARCHIVES.get(name, {}).items():
                    archive.writestr(inside, text.encode("latin-1"))
            md5 = hashlib.md5((site / name).read_bytes()).hexdigest()
            url = entry.url and f"http://127.0.0.1:{server.server_port}/{name}"
            monkeypatch.setitem(datasets.SETS, name, replace(entry, url=url, md5=md5))
        monkeypatch.setenv("KINHASH_CACHE", str(tmp_path / "cache"))
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.delenv("KINHASH_DATA", raising=False)
        yield site
        server.shutdown()


def test_a_fetched_set_loads_and_is_not_fetched_again(published, capsys):
    with pytest.raises(kh.KinhashError, match="datasets fetch ml-1m"):
        datasets.load("ml-1m")
    assert main(["datasets", "fetch", "ml-1m"]) == 0
    (published / "ml-1m").unlink()
    folder = datasets.fetch("ml-1m")
    films = datasets.load("ml-1m")
    assert (films.data.time[0], films.sample) == (978300760, False)
    assert [(c.name, c.labels) for c in films.items.columns] == [("genres", ("Drama", "War"))]
    assert main(["datasets", "list"]) == 0
    assert str(folder / "ratings.dat") in capsys.readouterr().out


def test_one_download_gives_both_ws_dream_matrices(published):
    folder = datasets.fetch("wsdream")
    times, rates = datasets.load("wsdream"), datasets.load("wsdream-tp", folder)
    assert times.data.to_frame().rows() == [(0, 0, 0.5), (0, 2, 2), (1, 0, 0.25), (1, 1, 1.5)]
    assert (rates.data.schema.better, len(rates.data)) == (("higher",), 3)
    assert times.users.columns[0].labels == ("Chile", "Perú")


def test_a_failed_download_leaves_nothing(published, tmp_path):
    (published / "ml-1m").write_bytes(b"something else")
    with pytest.raises(kh.KinhashError, match="checksum"):
        datasets.fetch("ml-1m")
    (published / "ml-1m").unlink()
    with pytest.raises(kh.KinhashError, match="404"):
        datasets.fetch("ml-1m")
    assert not list((tmp_path / "cache").iterdir())


@pytest.mark.parametrize(
    ("name", "events"),
    [("ml-100k", 100_000), ("ml-1m", 1_000_209), ("lastfm", 92_834), ("itm-rec", 5230)],
)
def test_real_sets_load(real_data, name, events):
    assert len(datasets.load(name, real_data).data) == events


def test_ws_dream_has_its_tables_and_says_when_it_is_a_sample(real_data):
    calls = datasets.load("wsdream", real_data)
    assert calls.sample == (not (real_data / "wsdream" / "rtMatrix.txt").exists())
    country = calls.users.columns[0]
    assert (len(calls.users.ids), country.name, len(country.labels)) == (339, "country", 31)
    assert {"provider", "network"} < {column.name for column in calls.items.columns}
