"""What a caller wants of a list beyond the user: weights of the values, and bounds on them."""

import math
from collections.abc import Mapping, Sequence
from numbers import Real

from kinhash.algorithms.factorization.forecast import Bound
from kinhash.data.bounds import bounds_in
from kinhash.data.interactions import Schema
from kinhash.errors import KinhashError

SUCCESS = "success"


def value_names(schema: Schema) -> tuple[str, ...]:
    """The values that can be asked for. QoS data also has the share of calls that succeed."""
    return (*schema.names, SUCCESS) if schema.kind == "qos" else schema.names


def column_of(names: Sequence[str], name: str | None) -> int:
    """A value's position. Without a name it is the first."""
    if name is not None and name not in names:
        raise KinhashError(f'there is no value "{name}"; this model has: {", ".join(names)}')
    return 0 if name is None else names.index(name)


def read_weights(names: Sequence[str], weights: Mapping[str, float]) -> dict[int, float]:
    """The positive weights by column, adding up to 1."""
    if not isinstance(weights, Mapping):
        raise KinhashError(f'weights maps values to numbers, as in {{"{names[0]}": 1}}')
    for name, weight in weights.items():
        if not isinstance(weight, Real) or not 0 <= float(weight) < math.inf:
            raise KinhashError(f'the weight of "{name}" is {weight!r}; give a number from 0 up')
    columns = {column_of(names, name): weight for name, weight in weights.items()}
    if not 0 < (total := sum(columns.values())) < math.inf:
        raise KinhashError("the weights must add up to a number above 0")
    return {column: weight / total for column, weight in sorted(columns.items()) if weight}


def read_bounds(names: Sequence[str], require: Mapping[str, str]) -> list[Bound]:
    """Parse entries such as `{"rt": "<=0.2"}`."""
    if not isinstance(require, Mapping):
        raise KinhashError(f'require maps values to bounds, as in {{"{names[0]}": "<=0.2"}}')
    bounds = []
    for name, text in require.items():
        if len(found := bounds_in(str(text))) != 1:
            raise KinhashError(f'the bound on "{name}" is {text!r}; write it as "<=0.2" or ">=4"')
        sign, limit = found[0]
        if name == SUCCESS == names[-1] and limit > 1:
            raise KinhashError(f'"{SUCCESS}" is a share from 0 to 1, so write 95% as ">=0.95"')
        bounds.append(Bound(column_of(names, name), sign.startswith("<"), limit))
    return bounds


def check_share(name: str, share: object) -> float:
    """A probability strictly between 0 and 1."""
    if not isinstance(share, float | Real) or not 0 < float(share) < 1:
        raise KinhashError(f"{name} is {share!r}; give a number between 0 and 1, such as 0.9")
    return float(share)
