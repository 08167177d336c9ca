"""What the console and the metrics say of a node."""

import asyncio
from unittest import mock

import httpx
import numpy as np
import pytest
from node_processes import TOKEN
from node_rows import events_of
from serving.served import WRITER

import kinhash as kh
from kinhash.data import synthetic
from kinhash.data.ids import Ids
from kinhash.federation.ledger import Cap
from kinhash.federation.simulation import carry
from kinhash.models import held_out
from kinhash.node.folder import Node
from kinhash.node.store import Tables
from kinhash.scoring import splits
from kinhash.serving import quality
from kinhash.serving.access import Access
from kinhash.serving.api import Api
from kinhash.serving.console import lookups
from kinhash.serving.live import LiveModel
from kinhash.serving.worker import Worker


def test_a_nodes_pages_and_metrics_show_its_federation(tmp_path):
    data = synthetic.qos(30, 20, text_ids=True, times=True)
    nodes = {name: Node.create(tmp_path / name, name, Cap()) for name in ("oslo", "lima", "pune")}
    keys = {name: node.identity.public for name, node in nodes.items()}
    terms = kh.Agreement(
        items=data.items, kind="qos", value_range=(0, 20), better="lower", members=keys
    )
    for name, part in splits.to_platforms(data, np.arange(30) % 3, list(nodes)).items():
        nodes[name].add([part], Tables(), anew=False)
    app = Api(LiveModel(tmp_path / "oslo"), Access(TOKEN)).gated()

    def page(address):
        with mock.patch.object(Worker, "run", side_effect=kh.KinhashError("it is a test")):
            client = httpx.AsyncClient(transport=httpx.ASGITransport(app), headers=WRITER)
            return asyncio.run(client.get(f"http://localhost{address}")).raise_for_status().text

    assert "learns alone" in page("/")
    for node in nodes.values():
        node.member().accept(terms)
    assert "Nothing has left" in page("/")
    carry({name: n.member().sync(terms, n.holdings(terms).events) for name, n in nodes.items()})
    overview = page("/")
    assert "lima, oslo, pune" in overview
    assert f"<td>{nodes['oslo'].member().log()[-1].epsilon:.4g}</td>" in overview
    assert f'kinhash_sync_needs_person{{agreement="{terms.fingerprint[:16]}"}} 0' in page(
        "/metrics"
    )
    assert "Services, the best first" in page("/user?id=u1")
    assert list(quality.against_rules(nodes["oslo"])["rows"]) == [
        "this model",
        *held_out.RULES["qos"],
    ]
    with pytest.raises(kh.KinhashError, match="no sync has used"):
        quality.of_sharing(nodes["oslo"])


def test_the_comparison_never_rests_on_a_few_events_and_no_reason_names_an_erased_user(tmp_path):
    kh.SparsityLSH().fit(synthetic.ratings(60, 30)).save(path := tmp_path / "model")
    live = LiveModel(path)
    asyncio.run(live.record(events_of([(3, 1, 5.0, 1.7e9)])))
    assert quality.against_rules(live.origin)["users"] >= 20

    def neighbours():
        why = lookups.user(live, lookups.Form("3", "", "", "", "", ""))["why"]
        return [row["neighbour"] for row in why.reasons]

    first = neighbours()[0]
    live.origin.store.erase(Ids.of([first]))
    live.current.catch_up()
    assert first not in neighbours()


def test_a_node_whose_last_user_is_erased_answers_nothing_until_it_has_events_again(tmp_path):
    node, data = Node.create(tmp_path / "node", "north", Cap()), synthetic.implicit(20, 10)
    node.add([data], Tables(), anew=False)
    live = LiveModel(node.folder)
    transport = httpx.ASGITransport(Api(live, Access(TOKEN)).gated())
    client = httpx.AsyncClient(transport=transport, headers=WRITER, base_url="http://localhost")

    async def statuses():
        await live.follow()
        asked = client.get("/healthz"), client.get("/user"), client.post("/v1/recommend", json={})
        return {response.status_code for response in await asyncio.gather(*asked)}

    node.forget(data.users)
    assert asyncio.run(statuses()) == {503}
    node.add([events_of([("new", 1, 1.0, None)], "implicit")], Tables(), anew=False)
    node.refit()
    assert asyncio.run(statuses()) == {200}
