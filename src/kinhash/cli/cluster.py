"""The `--scheduler` option."""

from collections.abc import Iterator
from concurrent.futures import Executor
from contextlib import contextmanager
from typing import Annotated

from typer import Option

from kinhash.errors import KinhashError

Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Work on the Dask cluster with this scheduler.")
]


@contextmanager
def cluster(address: str | None) -> Iterator[Executor | None]:
    """An executor on the cluster at this address, or None where there is no address."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise KinhashError('--scheduler needs an extra: pip install "kinhash[dask]"') from error
    try:
        client = Client(address, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise KinhashError(
            f"cannot reach a Dask scheduler at {address} ({error}); "
            "give the address that `dask scheduler` prints"
        ) from error
    with client:
        yield client.get_executor(pure=False)  # type: ignore[no-untyped-call]
