"""Recommend better together, without sharing users' data."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from kinhash.errors import KinhashError as KinhashError
from kinhash.version import VERSION

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes as Attributes
    from kinhash.data.averages import Averages as Averages
    from kinhash.data.interactions import Interactions as Interactions
    from kinhash.data.partitions import read_partitions as read_partitions
    from kinhash.data.readers.events import read as read
    from kinhash.data.readers.side_tables import read_attributes as read_attributes
    from kinhash.evaluation.audit import audit as audit
    from kinhash.evaluation.comparison import compare as compare
    from kinhash.evaluation.reproduction import reproduce as reproduce
    from kinhash.federation.simulation import simulate as simulate
    from kinhash.hashing.index import HashIndex as HashIndex
    from kinhash.kernels.sparse import Pairs as Pairs
    from kinhash.models.base import Model as Model
    from kinhash.models.recommender import Recommender as Recommender
    from kinhash.models.registry import load as load
    from kinhash.models.results import Explanation as Explanation
    from kinhash.models.results import Ranking as Ranking
    from kinhash.models.simhash_cf import SimHashCF as SimHashCF
    from kinhash.models.sparsity_lsh import SparsityLSH as SparsityLSH
    from kinhash.models.state import Inputs as Inputs
    from kinhash.models.state import Query as Query
    from kinhash.models.state import State as State
    from kinhash.protocol.agreement import Agreement as Agreement

__version__ = VERSION

# Each name loads on first use, so that a short command pays only for what it touches.
_HOMES = {
    "Agreement": "protocol.agreement",
    "Attributes": "data.attributes",
    "Averages": "data.averages",
    "Explanation": "models.results",
    "HashIndex": "hashing.index",
    "Inputs": "models.state",
    "Interactions": "data.interactions",
    "Model": "models.base",
    "Pairs": "kernels.sparse",
    "Query": "models.state",
    "Ranking": "models.results",
    "Recommender": "models.recommender",
    "SimHashCF": "models.simhash_cf",
    "SparsityLSH": "models.sparsity_lsh",
    "State": "models.state",
    "audit": "evaluation.audit",
    "compare": "evaluation.comparison",
    "load": "models.registry",
    "read": "data.readers.events",
    "read_attributes": "data.readers.side_tables",
    "read_partitions": "data.partitions",
    "reproduce": "evaluation.reproduction",
    "simulate": "federation.simulation",
}

if not TYPE_CHECKING:
    __all__ = ["KinhashError", *_HOMES]

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'kinhash' has no attribute {name!r}")
        return getattr(import_module(f"kinhash.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
