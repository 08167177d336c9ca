"""A generated shop, and a client of a real server."""

from dataclasses import replace

import httpx
import polars as pl
from node_processes import TOKEN
from prometheus_client.parser import text_string_to_metric_families

from kinhash.data import synthetic

WRITER = {"Authorization": f"Bearer {TOKEN}"}
DEPARTMENTS = "Bakery", "Dairy", "Produce", "Drinks"


def shop(users=120, items=60):
    """Dated purchases whose types have weights, and a table of the products."""
    data = synthetic.implicit(users, items, text_ids=True, times=True)
    data = replace(data, schema=replace(data.schema, weights={"view": 0.0, "buy": 2.0, "no": -1.0}))
    places = range(len(data.items))
    table = {
        "item": data.items.texts,
        "name": [f"Product {item[1:]}" for item in data.items],
        "department": [DEPARTMENTS[at % 4] for at in places],
        "price": [1 + at % 9 / 2 for at in places],
    }
    return data, pl.DataFrame(table)


def connected(server):
    return httpx.Client(base_url=server.url, trust_env=False, timeout=120, headers=WRITER)


def ask(client, route, **body):
    response = client.post(f"/v1/{route}", json=body)
    assert response.status_code == 200, response.text
    return response.json()


def metric(client, name):
    """The value of one without labels."""
    families = text_string_to_metric_families(client.get("/metrics").text)
    (family,) = (family for family in families if family.name == f"kinhash_{name}")
    return family.samples[0].value
