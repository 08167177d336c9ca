"""A real Dask cluster on loopback, and files for it."""

import subprocess
import sys
from contextlib import contextmanager

import polars as pl
import pytest


def partitioned(frame, folder, files=6):
    folder.mkdir(exist_ok=True)
    frame = frame.with_columns(bucket=pl.col("user").hash() % files)
    for (bucket,), rows in frame.partition_by("bucket", as_dict=True, include_key=False).items():
        rows.write_parquet(folder / f"{bucket}.parquet")
    return folder


@contextmanager
def started(count):
    """A scheduler here, and workers in processes of their own that nothing restarts."""
    distributed = pytest.importorskip("distributed")
    cluster = distributed.LocalCluster(
        n_workers=0,
        host="127.0.0.1",
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},
    )
    command = [sys.executable, "-m", "dask", "worker", cluster.scheduler_address]
    command += ["--no-nanny", "--no-dashboard", "--host", "127.0.0.1", "--nthreads", "1"]
    command += ["--dashboard-address", "127.0.0.1:0"]
    processes = [subprocess.Popen(command) for _ in range(count)]
    try:
        with cluster, distributed.Client(cluster, set_as_default=False) as client:
            client.wait_for_workers(count, timeout=60)
            yield client
    finally:
        for process in processes:
            process.kill()
            process.wait()
