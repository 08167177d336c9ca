import os
import socket
import sqlite3
import struct
import subprocess
import sys
import traceback
from contextlib import closing
from datetime import datetime
from urllib.parse import urlsplit

import pytest

import kinhash as kh
from kinhash.cli.main import main
from kinhash.data.readers import database

pytest.importorskip("connectorx")

SECRET = "hunter2"
QUERY = """
    select * from (values
        ('007', 1::bigint, 4.5::numeric, timestamptz '2025-01-31 16:30+02', 'x'),
        ('Zoë', 2, 3, null, null)
    ) as sales (customer_id, sku, stars, created_at, note)
"""


@pytest.fixture
def postgres():
    if not (address := os.environ.get("KINHASH_TEST_POSTGRES")):
        pytest.skip("KINHASH_TEST_POSTGRES does not give the address of a PostgreSQL server")
    return address


def test_postgresql(postgres):
    assert kh.read(postgres, query=QUERY).to_frame().rows() == [
        ("007", 1, 4.5, datetime(2025, 1, 31, 14, 30)),
        ("Zoë", 2, 3.0, None),
    ]


def test_the_address_may_come_from_the_environment(postgres, capsys):
    assert main(["inspect", "env:KINHASH_TEST_POSTGRES", "--query", QUERY]) == 0
    shown = capsys.readouterr().out
    assert "Zoë" in shown
    assert "@" not in shown


def test_a_failed_query_gives_the_servers_reason(postgres):
    with pytest.raises(kh.KinhashError, match='"absent" does not exist'):
        kh.read(postgres, query="select * from absent")


@pytest.mark.slow
def test_a_refused_login_shows_no_password_on_any_stream(postgres):
    server = urlsplit(postgres)
    address = f"postgresql://nobody:{SECRET}@{server.hostname}:{server.port}{server.path}"
    command = [sys.executable, "-m", "kinhash", "inspect", address, "--query", "select 1"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert SECRET not in done.stdout + done.stderr


def test_sqlite(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript("create table t (user text, item int); insert into t values ('a', 1)")
    data = kh.read(f"sqlite://{tmp_path}/shop.db", query="select * from t")
    assert data.to_frame().rows() == [("a", 1)]


@pytest.mark.parametrize("query", [None, "select 1"])
@pytest.mark.parametrize(
    "address",
    [
        f"nosuchdb://me:{SECRET}@127.0.0.1/shop",
        f"nosuchdb://me:{SECRET}/x@y@127.0.0.1/shop",
        f"nosuchdb://127.0.0.1/shop?password={SECRET}",
        f"host=127.0.0.1 password={SECRET}",
        f"nosuchdb:/me:{SECRET}@127.0.0.1/shop",
    ],
)
def test_a_password_reaches_no_error(address, query):
    with pytest.raises(kh.KinhashError) as caught:
        kh.read(address, query=query)
    assert SECRET not in "".join(traceback.format_exception(caught.value))


def test_an_address_in_the_wrong_place_is_not_quoted_back(capsys):
    address = f"nosuchdb://me:{SECRET}@127.0.0.1/shop"
    assert main(["inspect", "a.csv", address]) == main(["explain", address, "a"]) == 2
    assert SECRET not in capsys.readouterr().err


@pytest.mark.parametrize(
    ("address", "added"),
    [
        ("postgresql://me:pw@db.example.org/shop", "?sslmode=require"),
        ("postgres://192.0.2.1:5432/shop?application_name=x", "&sslmode=require"),
        ("postgresql+psycopg2://localhost/shop?host=db.example.org", "&sslmode=require"),
        ("postgresql:///shop?hostaddr=192.0.2.1", "&sslmode=require"),
        ("postgresql://localhost:5432,db.example.org:5432/shop", "?sslmode=require"),
        ("redshift://db.example.org/shop", "?sslmode=require"),
        ("postgresql://db.example.org/shop?sslmode=disable", ""),
        ("postgresql://me@[::1]/shop", ""),
        ("postgresql://localhost/shop", ""),
        ("postgresql://%2Fvar%2Frun%2Fpostgresql/shop", ""),
        ("sqlite://shop.db", ""),
    ],
)
def test_postgresql_off_this_machine_needs_tls_unless_the_address_declines_it(address, added):
    assert database.with_tls(address) == address + added


def test_a_server_that_declines_tls_gets_no_login():
    """A loopback server stands in for a distant one."""
    program = """if True:
        import sys
        from kinhash.data.readers import database
        database._is_local = lambda host: False
        database.run_query(sys.argv[1], "select 1")
    """
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(60)
        address = f"postgresql://me:{SECRET}@127.0.0.1:{server.getsockname()[1]}/shop"
        with subprocess.Popen([sys.executable, "-c", program, address]) as client:
            try:
                with server.accept()[0] as connection:
                    request = connection.recv(100)
                    connection.sendall(b"N")
                    after = connection.recv(100)
            finally:
                client.kill()
    assert (request, after) == (struct.pack(">II", 8, 80877103), b"")  # PostgreSQL's SSLRequest
