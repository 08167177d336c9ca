"""Schemathesis against both APIs, on real servers."""

from contextlib import suppress

import pytest
import schemathesis
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from node_network import Network
from node_processes import TOKEN, Process
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import response_schema_conformance, status_code_conformance

import kinhash as kh
from kinhash.data import synthetic
from kinhash.protocol.relaying import ACCESS

CHECKS = [not_a_server_error, status_code_conformance, response_schema_conformance]


def exercise(url, token, verify=True, **known):
    """Send each operation valid and invalid requests. Gives the statuses that came back."""
    schema, statuses = schemathesis.openapi.from_url(f"{url}/openapi.json", verify=verify), set()
    for result in schema.get_all_operations():
        operation = result.ok()
        parameters = known if "{" in operation.path else {}
        cases = [operation.as_strategy(**parameters), operation.as_strategy()]
        if operation.method == "post" or "{" in operation.path:
            cases.append(operation.as_strategy(schemathesis.GenerationMode.NEGATIVE, **parameters))

        @settings(max_examples=12, suppress_health_check=list(HealthCheck))
        @given(st.one_of(cases))
        def answers_as_documented(case):
            with suppress(LookupError, TypeError, ValueError):
                if 0 < float(case.query["wait"]) <= 30:  # The relay would really wait that long.
                    case.query["wait"] = 0.01
            response = case.call(headers={"Authorization": f"Bearer {token}"}, verify=verify)
            statuses.add(response.status_code)
            case.validate_response(response, checks=CHECKS)

        answers_as_documented()
    return statuses


@pytest.fixture(autouse=True)
def _no_proxy_and_no_files(monkeypatch, tmp_path):
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    monkeypatch.chdir(tmp_path)


def test_the_serving_api(tmp_path):
    kh.Recommender().fit(synthetic.qos(30, 20, values=("rt", "tp"))).save(tmp_path / "model")
    with Process("serve", tmp_path / "model", "--port", 0) as server:
        assert {200, 422} <= exercise(server.url, TOKEN)
        assert '"ERROR"' not in server.errors


def test_the_relay(tmp_path):
    with Network(tmp_path) as network:
        network.start_relay()
        network.join("north")
        network.agree(["north"], items=[1], kind="implicit")
        identity, fingerprint = network.node("north").identity, network.terms.fingerprint
        token = f"{identity.public}.{identity.sign(ACCESS, fingerprint).hex()}"
        pinned = str(tmp_path / "relay" / "certificate.pem")
        known = {"path_parameters": {"agreement": fingerprint}}
        assert {200, 401, 422} <= exercise(network.url, token, pinned, **known)
