import asyncio
import json
import resource
import socket
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import httpx
import numpy as np
import pytest
from node_processes import TOKEN, Process, eventually
from node_rows import events_of, files_holding
from serving.served import WRITER, ask, connected

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.sqlite import locked
from kinhash.serving import bodies
from kinhash.serving.access import Access, kept_token
from kinhash.serving.api import Api
from kinhash.serving.live import LiveModel

ODD_IDS = ["a/b", "50% off", "x?y#z", "<script>", "007", "Zoë"]


@pytest.fixture(scope="module")
def data():
    odd = [(user, item, 4.0, None) for user in ODD_IDS[:2] for item in ODD_IDS[2:]]
    return synthetic.ratings(200, 80, text_ids=True).extended(events_of([*odd, (7, "i1", 5, None)]))


@pytest.fixture(scope="module")
def model(data):
    return kh.Recommender().fit(data)


@pytest.fixture
def path(model, tmp_path):
    model.save(tmp_path / "model.kinhash")
    return tmp_path / "model.kinhash"


@pytest.fixture(scope="module")
def server(model, tmp_path_factory):
    """A server for the tests that change nothing."""
    path = tmp_path_factory.mktemp("served") / "model.kinhash"
    model.save(path)
    with Process("serve", path, "--port", 0) as process:
        yield process


@pytest.fixture(scope="module")
def client(server):
    with connected(server) as client:
        yield client


@pytest.mark.parametrize(
    "query",
    [
        {"user": "u3"},
        {"user": 7, "n": 3, "include_seen": True},
        {"user": "nobody"},
        {"user": 7.0, "exclude": [3.0]},
        {},
        {"history": {"i1": 5, "i2": 1, "unheard of": 3}, "exclude": ["i4"]},
        {"history": ["i1", "x?y#z"]},
        {"user": "u3", "candidates": ODD_IDS},
        {"user": "50% off", "require": {"rating": ">=4.9"}, "confidence": 0.99},
    ],
)
def test_lists_are_the_librarys(client, model, query):
    expected = model.recommend(**query).as_dict()
    assert ask(client, "recommend", **query) == expected


def test_predictions_are_the_librarys(client, model):
    users, items = ["u1", "a/b", "nobody"], ["i1", "007", "i2"]
    answer = ask(client, "predict", users=users, items=items, quantile=0.9)
    assert answer["values"] == model.predict(users, items, quantile=0.9).tolist()
    assert answer["fallback"] == [False, False, True]
    single = ask(client, "predict", users="7", items="i2")
    assert single == {"values": model.predict(7, "i2"), "fallback": False}


@pytest.mark.parametrize(
    ("route", "body", "cause"),
    [
        ("recommend", b"{", "Invalid JSON"),
        ("recommend", b"[" * 100_000, "Invalid JSON"),
        ("recommend", b'{"user": "\\ud800"}', "Invalid JSON"),
        ("recommend", b'{"where": {"colour": "red"}}', 'attribute "colour"'),
        ("recommend", b'{"attributes": ["colour"]}', 'names "colour"'),
        ("items", b'{"rows": [{"item": 1, "price": {}}]}', "rows.0.price"),
        ("items", b'{"rows": [{"item": 1, "available": "soon"}]}', "true or false"),
        ("items", b'{"rows": [{"item": "%s"}]}' % (b"x" * 4097), "limit of 4,096"),
        ("events", b'{"rows": [{"user": "%s", "item": 1, "value": 1}]}' % (b"x" * 4097), "4,096"),
        ("events", b'{"rows": [{"item": 1, "value": 1}]}', 'needs a "user"'),
        ("recommend", b'{"user": "u1", "top": 3}', "top: "),
        ("recommend", b'{"user": "u1", "n": 1000000}', "n: "),
        ("recommend", b'{"history": {"i1": NaN}}', "history.i1: "),
        ("recommend", b'{"user": "u1", "weights": {"speed": 1}}', 'no value "speed"'),
        ("predict", b'{"users": [1, 2], "items": [1, 2, 3]}', "2 users and 3 items"),
        ("events", b'{"rows": [{"user": 1, "item": 1, "value": 1}, {"user": 1}]}', "rows.1.item"),
        ("events", b'{"rows": [{"user": 1, "item": 1}]}', 'needs a "value"'),
        ("events", b'{"rows": [{"user": 1, "item": 1, "value": 1, "time": "soon"}]}', "time"),
        ("forget", b'{"users": []}', "users"),
        ("recommend", b'{"user": 7.5}', "user: an id is a whole number"),
    ],
    ids=range(20),
)
def test_a_malformed_request_is_told_its_cause(client, route, body, cause):
    response = client.post(f"/v1/{route}", content=body, headers=WRITER)
    assert response.status_code == 422
    assert cause in response.json()["detail"]


def test_an_oversized_body_is_refused_before_it_is_sent(server):
    url = httpx.URL(server.url)
    with socket.create_connection((url.host, url.port), timeout=20) as connection:
        head = (
            f"POST /v1/recommend HTTP/1.1\r\nAuthorization: Bearer {TOKEN}\r\n"
            "Content-Length: 9999999999\r\n\r\n"
        )
        connection.sendall(head.encode())
        assert connection.recv(4096).startswith(b"HTTP/1.1 413")


def test_an_oversized_body_of_no_stated_length_is_refused(client):
    chunks = (b" " * 65536 for _ in range(bodies.BODY_BYTES // 65536 + 1))
    assert client.post("/v1/predict", content=chunks).status_code == 413


@pytest.mark.parametrize("headers", [{}, {"Authorization": "Bearer wrong"}])
def test_every_route_that_touches_data_needs_the_token(server, headers):
    with httpx.Client(base_url=server.url, trust_env=False, headers=headers) as stranger:
        routes = stranger.get("/openapi.json").json()["paths"]
        statuses = {
            path: stranger.request(method, path, json={}).status_code
            for path, (method,) in routes.items()
        }
    assert statuses.pop("/healthz") == 200
    assert set(statuses.values()) == {401}


def status_in_process(path, method, route, **request):
    transport = httpx.ASGITransport(Api(LiveModel(path), Access(TOKEN)).gated())
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    return asyncio.run(client.request(method, route, **request)).status_code


def test_a_session_of_the_console_ends(path, monkeypatch):
    transport = httpx.ASGITransport(Api(LiveModel(path), Access(TOKEN)).gated())
    client = httpx.AsyncClient(transport=transport, base_url="http://localhost")
    asyncio.run(client.post("/sign-in", data={"token": TOKEN}))
    cookie = {"Cookie": "=".join(*client.cookies.items())}
    assert asyncio.run(client.get("/user", headers=cookie)).status_code == 200
    monkeypatch.setattr(time, "time", lambda now=time.time(): now + 12 * 3600)  # noqa: B008
    assert asyncio.run(client.get("/user", headers=cookie)).status_code == 401


def test_a_server_makes_and_keeps_a_token_and_open_reads_open_no_writes(path):
    arguments = "serve", path, "--port", 0, "--open-reads"
    with Process(*arguments, env={"KINHASH_TOKEN": ""}) as server, connected(server) as client:
        file = Path(json.loads(server.await_line('"token"'))["file"])
        assert (file.parent, file.stat().st_mode & 0o777) == (path.parent, 0o600)
        token, client.headers = file.read_text().strip(), {}
        assert client.post("/v1/recommend", json={"user": 7}).status_code == 200
        for route in ("events", "items", "forget", "forget%0A"):
            assert client.post(f"/v1/{route}", json={"users": 7}).status_code == 401
        client.headers = {"Authorization": f"Bearer {token}"}
        assert client.post("/v1/events", json={}).status_code == 422
        assert token not in server.errors
    assert kept_token(path) == token
    file.write_text("")
    with pytest.raises(kh.KinhashError, match="delete it"):
        kept_token(path)


def test_logs_and_metrics_count_requests_and_name_nobody(server, client):
    ask(client, "recommend", user="private-user", history={"private-item": 5})
    client.post("/v1/recommend", json={"private-field": "private-item"})
    client.get("/private-user?q=private-item")
    eventually(lambda: '"other"' in server.errors)
    metrics = client.get("/metrics").text
    assert 'kinhash_request_seconds_count{route="/v1/recommend",status="422"}' in metrics
    assert "private" not in metrics + server.errors
    lines = [json.loads(line) for line in server.errors.split("\n")[:-1]]
    assert {"/v1/recommend", "other"} <= {line.get("route") for line in lines}


def test_an_event_shapes_the_next_answer_and_survives_a_kill(path):
    with Process("serve", path, "--port", 0) as server, connected(server) as client:
        best = ask(client, "recommend", user="u3")["ids"][0]
        assert ask(client, "recommend", user="newcomer")["fallback"]
        rows = [
            {"user": "u3", "item": best, "value": 1},
            {"user": "newcomer", "item": "i1", "rating": 5, "time": "2025-06-01"},
            {"user": "newcomer", "item": "new item", "value": 5, "time": 1750000000},
        ]
        assert ask(client, "events", rows=rows) == {"stored": 3, "erased": 0}
        after = [ask(client, "recommend", user=user) for user in ("u3", "newcomer")]
        assert best not in after[0]["ids"]
        assert not after[1]["fallback"]
    with Process("serve", path, "--port", 0) as server, connected(server) as client:
        again = [ask(client, "recommend", user=user) for user in ("u3", "newcomer")]
        assert again == after


def test_forgetting_reaches_the_answers_the_files_and_a_model_of_an_old_export(path, model):
    with Process("serve", path, "--port", 0) as server, connected(server) as client:
        ask(client, "events", rows=[{"user": "a/b", "item": "i1", "value": 2}])
        assert not ask(client, "recommend", user="a/b")["fallback"]
        with ThreadPoolExecutor(1) as pool:
            with locked(Path(f"{path}.lock")):  # as by a long refit
                forgetting = pool.submit(ask, client, "forget", users=["a/b", "never seen"])
                eventually(lambda: ask(client, "recommend", user="a/b")["fallback"])
                assert ask(client, "predict", users=["a/b", 7], items="i2")["fallback"] == [1, 0]
                assert not forgetting.done()
            assert forgetting.result() == {"events": 5}
        assert ask(client, "recommend", user="a/b")["fallback"]
        assert not files_holding(path.parent, '"a/b"')

        old = [{"user": "a/b", "item": "i1", "value": 2, "time": "2020-01-01T10:00:00Z"}]
        assert ask(client, "events", rows=old) == {"stored": 0, "erased": 1}
        model.save(path)
        eventually(lambda: server.errors.count("model swapped") == 2)
        eventually(lambda: "kinhash_model_swaps 2" in client.get("/metrics").text)
        assert ask(client, "recommend", user="a/b")["fallback"]
        assert files_holding(path.parent, '"a/b"') == [path]


def test_a_new_file_takes_over_without_dropping_a_request_and_a_bad_one_does_not(path, data):
    other = kh.Recommender().fit(data.take(np.arange(0, len(data), 2)))
    statuses, stop = [], threading.Event()

    def keep_asking():
        with connected(server) as own:
            while not stop.wait(0.005):
                query = {"user": f"u{len(statuses) % 200}", "n": 1 + len(statuses) // 200}
                statuses.append(own.post("/v1/recommend", json=query).status_code)

    with Process("serve", path, "--port", 0) as server, connected(server) as client:
        asker = threading.Thread(target=keep_asking)
        asker.start()
        try:
            ask(client, "recommend", user="u3")
            path.write_bytes(b"half a copy")
            server.await_line("model not swapped")
            other.save(new := path.with_name("new.kinhash"))
            for _ in range(20):  # `cp` empties the file and writes it again, in place.
                subprocess.run(["cp", new, path], check=True)
            expected = other.recommend("u3").as_dict()
            eventually(lambda: ask(client, "recommend", user="u3") == expected)
            time.sleep(0.1)
            assert asker.is_alive()
        finally:
            stop.set()
            asker.join()
    assert set(statuses) == {200}


def test_a_model_that_refers_to_partitions_answers_and_stores_nothing(data, tmp_path):
    data.to_frame().write_parquet(tmp_path / "part.parquet")
    with ThreadPoolExecutor(1) as executor:
        model = kh.Recommender().fit(tmp_path / "*.parquet", executor=executor)
    model.save(path := tmp_path / "model.kinhash")
    post = partial(status_in_process, path, "POST", headers=WRITER)
    assert post("/v1/recommend", json={"user": "u3"}) == 200
    assert post("/v1/events", json={"rows": [{"user": 1, "item": 1, "value": 1}]}) == 422
    assert post("/v1/forget", json={"users": "u3"}) == 422
    assert not path.with_name("model.kinhash.events").exists()


def test_a_full_disk_refuses_events_and_goes_on_answering(path):
    with Process("serve", path, "--port", 0) as server, connected(server) as client:
        ask(client, "events", rows=[{"user": "early", "item": "i1", "value": 5}])
        ask(client, "recommend", user="early")
        resource.prlimit(server.popen.pid, resource.RLIMIT_FSIZE, (100_000, 100_000))
        rows = [{"user": "late", "item": f"i{at}", "value": 5} for at in range(9000)]
        assert client.post("/v1/events", json={"rows": rows}, headers=WRITER).status_code == 507
        assert ask(client, "recommend", user="late")["fallback"]
        assert not ask(client, "recommend", user="early")["fallback"]


def test_an_event_of_several_values_must_name_them():
    schema = synthetic.qos(values=["rt", "tp"]).schema
    with pytest.raises(kh.KinhashError, match="rt, tp"):
        bodies.Events(rows=[bodies.Row(user="a", item="b", value=0.3)]).log(schema)
    events = bodies.Events(rows=[bodies.Row(user="a", item="b", tp=9.0)]).log(schema)
    np.testing.assert_equal(events.values, [[np.nan, 9]])
