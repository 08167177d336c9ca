"""Imports from a real PostgreSQL, whose address is in KINHASH_TEST_POSTGRES."""

import os
from urllib.parse import urlsplit

import pytest
from node_network import command
from node_processes import Process
from node_rows import files_holding

ADDRESS = os.environ.get("KINHASH_TEST_POSTGRES", "")
QUERY = """
SELECT 'c' || n % 40 AS customer_id, n % 23 AS product_id, (1 + n % 5)::numeric AS rating,
       timestamptz '2025-01-01 00:00+02' + n * interval '1 hour' AS created_at
FROM generate_series(1, {rows}) AS n
"""

pytestmark = pytest.mark.skipif(not ADDRESS, reason="KINHASH_TEST_POSTGRES names no database")


@pytest.fixture
def node(tmp_path):
    command("node", "init", tmp_path / "north", "--period", "quarter")
    return tmp_path / "north"


def with_password(password):
    parts = urlsplit(ADDRESS)
    host = parts.netloc.rpartition("@")[2]
    return parts._replace(netloc=f"{parts.username}:{password}@{host}").geturl()


# A server that trusts its local clients takes any password.
PASSWORD = urlsplit(ADDRESS).password or "pw-5ecret"


def test_a_weekly_query_adds_only_what_is_new(node, monkeypatch, capsys):
    monkeypatch.setenv("SHOP", with_password(PASSWORD))
    first = command("node", "import", node, "env:SHOP", "--query", QUERY.format(rows=300))
    second = command("node", "import", node, os.environ["SHOP"], "--query", QUERY.format(rows=500))
    assert (first["added"], second["added"], second["repeated"]) == (300, 200, 300)
    assert (
        command("node", "import", node, "env:SHOP", "--query", QUERY.format(rows=0))["added"] == 0
    )
    assert command("node", "status", node)["users"] == 40
    assert not files_holding(node, PASSWORD)
    assert PASSWORD not in capsys.readouterr().err


@pytest.mark.parametrize("slip", ["", "?sslmode=sometimes"], ids=["in the query", "in the address"])
def test_no_error_holds_the_password(node, slip):
    address = with_password(PASSWORD) + slip
    failed = Process("node", "import", node, address, "--query", "SELECT * FROM nil").finish(2)
    assert "cannot query" in failed.errors
    assert PASSWORD not in failed.errors + failed.output
    assert not files_holding(node, PASSWORD)
