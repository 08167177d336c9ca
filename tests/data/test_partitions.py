import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import polars as pl
import pytest
from dask_cluster import partitioned, started
from polars.testing import assert_frame_equal

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data import synthetic, workers
from kinhash.data.partitions import read_partitions

QOS = {"kind": "qos", "better": "lower"}


def assert_alike(model, local, within=1e-3):
    pairs = local.data.to_frame()[::7]
    found, expected = (m.predict(pairs["user"], pairs["item"]) for m in (model, local))
    assert np.abs(found - expected).mean() < within * expected.std()
    lists = model.recommend_all().join(local.recommend_all(), on=["user", "item"])
    assert len(lists) > 0.99 * len(local.recommend_all())


@pytest.fixture
def threads(monkeypatch):
    monkeypatch.setenv("KINHASH_THREADS", "3")
    with ThreadPoolExecutor(2) as executor:
        yield executor


@pytest.mark.parametrize(
    ("data", "options"),
    [
        (synthetic.ratings(times=True, text_ids=True), {}),
        (synthetic.implicit(times=True), {}),
        (synthetic.qos(times=True, failures=0.05), QOS),
    ],
    ids=["ratings", "implicit", "qos"],
)
def test_a_model_of_partitions_answers_as_the_local_one(tmp_path, threads, data, options):
    groups = [(user, at % 3) for at, user in enumerate([*data.users, "newcomer"])]
    folder = partitioned(data.to_frame(), tmp_path / "events")
    local = kh.Recommender(half_life="1y").fit(data, users=groups)
    partitions = read_partitions(folder, threads, **options)
    kh.Recommender(half_life="1y").fit(partitions, users=groups).save(tmp_path / "model")
    assert not workers._held

    model, user = kh.load(tmp_path / "model"), data.users.values[5]
    assert (len(model.data), len(partitions)) == (0, len(data))
    assert_alike(model, local)
    history = dict.fromkeys(data.items.values[:2].tolist(), 1)
    for ask in (
        lambda m: m.recommend(user, 3).ids,
        lambda m: m.recommend("newcomer", 3).ids,
        lambda m: m.recommend(user, 3, history=history).ids,
        lambda m: m.similar_users(user, 3).ids,
        lambda m: m.explain(user).reasons[0]["item"],
        lambda m: m.recommend_all(1, users=[user, "newcomer"])["item"].to_list(),
    ):
        assert ask(model) == ask(local)
    assert_frame_equal(model.recommend_all(executor=threads), model.recommend_all())


@pytest.mark.parametrize("method", ["factors", "lsh"])
def test_a_member_with_partitions_sends_the_same_totals(tmp_path, threads, method):
    north, south = synthetic.ratings(), synthetic.ratings(seed=1)
    there = read_partitions(partitioned(north.to_frame(), tmp_path), threads)
    terms, fit = kh.Agreement(method=method), method == "factors"
    local, apart = (kh.simulate({"n": n, "s": south}, terms, fit=fit) for n in (north, there))
    assert np.array_equal(np.concatenate(local.released), np.concatenate(apart.released))
    assert not workers._held
    if fit:
        assert_alike(apart.models["n"], local.models["n"])


def test_changed_or_missing_partitions_are_refused(tmp_path, threads):
    folder = partitioned(synthetic.implicit().to_frame(), tmp_path)
    model = kh.Recommender().fit(folder, executor=threads)
    for change in (lambda: model.update([(1, 2)]), lambda: model.forget(1)):
        with pytest.raises(kh.KinhashError, match="refers to partitions"):
            change()
    rows = pl.read_parquet(folder / "0.parquet")
    model.recommend(rows["user"][0])  # The file is now in the cache.
    rows[1:].write_parquet(folder / "0.parquet")
    for query in (model.recommend_all, lambda: model.recommend(rows["user"][0])):
        with pytest.raises(kh.KinhashError, match=r"0.parquet has changed"):
            query()
    (folder / "0.parquet").unlink()
    with pytest.raises(kh.KinhashError, match="cannot read the partition"):
        model.recommend_all()


def test_returns_are_settled_in_partitions(tmp_path, threads):
    for name, rows in {"a": [(1, 5, 2), (1, 6, 1)], "b": [(2, 6, 1)], "c": [(1, 5, -2)]}.items():
        frame = pl.DataFrame(rows, ["user", "item", "quantity"], orient="row")
        frame.write_parquet(tmp_path / f"{name}.parquet")
    model = kh.Recommender().fit(read_partitions(tmp_path, threads, kind="implicit"))
    assert model.recommend(1, only_seen=True).ids == [6]


def test_files_that_share_a_user_stay_together(tmp_path, threads):
    for name, users in {"a": [1, 2], "b": [3], "c": [2, 4], "empty": []}.items():
        rows = pl.DataFrame({"user": users}, {"user": pl.Int64}).with_columns(item=pl.lit(name))
        rows.write_parquet(tmp_path / f"{name}.parquet")
    partitions = read_partitions(tmp_path, threads)
    parts = partitions.map(lambda part: (list(part.users), len(part)))
    assert list(parts) == [([1, 2, 4], 4), ([3], 1)]
    partitions.release()
    with pytest.raises(kh.KinhashError, match="one process"):
        kh.SparsityLSH().fit(partitions)
    (tmp_path / "b.parquet").unlink()
    with pytest.raises(kh.KinhashError, match="not partitioned by user"):
        read_partitions(tmp_path, threads)


@pytest.mark.slow
def test_a_real_cluster_that_loses_a_worker(tmp_path):
    def holdings():
        return [(len(held.part), held.turn) for held in workers._held.values()]

    def kill_one_midway():
        while not finished.is_set():
            seen[:] = [part for parts in client.run(holdings).values() for part in parts]
            if len(seen) == 3 and min(turn for _, turn in seen) >= 40:
                os.kill(min(client.run(os.getpid).values()), signal.SIGKILL)
                return
            time.sleep(0.02)

    data, seen, finished = synthetic.ratings(1500, 300), [], threading.Event()
    folder, local = partitioned(data.to_frame(), tmp_path / "events"), kh.Recommender().fit(data)
    with started(3) as client, ThreadPoolExecutor(1) as aside:
        killing = aside.submit(kill_one_midway)
        try:
            model = kh.Recommender().fit(folder, executor=client.get_executor())
        finally:
            finished.set()
        killing.result()
        assert sum(size for size, _ in seen) == len(data)
        assert list(client.run(holdings).values()) == [[], []]
        assert_alike(model, local, within=0.005)

        clicks = synthetic.implicit(600, 60, seed=1)
        here = {"north": clicks, "south": synthetic.implicit(100, 60, seed=2)}
        there = read_partitions(
            partitioned(clicks.to_frame(), tmp_path / "clicks"), client.get_executor()
        )
        runs = [kh.simulate(here | {"north": north}, fit=False) for north in (clicks, there)]
        # The same seed draws the same noise, so equal totals mean that it was added once.
        assert np.array_equal(*(np.concatenate(run.released) for run in runs))

        saved, lists = str(tmp_path / "model"), str(tmp_path / "lists.parquet")
        on_cluster = ["--scheduler", client.scheduler.address]
        assert main(["fit", str(folder), "--no-value", "-o", saved, *on_cluster]) == 0
        assert main(["recommend", saved, "--all", "-o", lists, *on_cluster]) == 0
        assert_frame_equal(pl.read_parquet(lists), kh.load(saved).recommend_all())
        assert_frame_equal(
            local.recommend_all(executor=client.get_executor()), local.recommend_all()
        )
