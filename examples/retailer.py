"""From a spreadsheet export to a report for the manager, and then to a running node."""

from pathlib import Path

import httpx
import polars as pl
from network_demo import TOKEN, ask, run, server

from kinhash.data import synthetic

# A made-up export, as a European spreadsheet saves it: a title, semicolons and day-first dates.
sales = synthetic.implicit(users=1500, items=150, times=True).to_frame()
regions = dict(enumerate(["North", "North", "North", "South", "Coast"]))
export = sales.select(
    pl.format("C-{}", "user").alias("Customer ID"),
    pl.format("P-{}", "item").alias("Product"),
    pl.col("time").dt.strftime("%d.%m.%Y").alias("Order date"),
    (pl.col("user") % 5).replace_strict(regions).alias("Region"),
)
Path("sales.csv").write_text(f"Sales 2025;;;\n{export.write_csv(separator=';')}", "utf-8-sig")

run("inspect sales.csv")
run("simulate sales.csv --platform-by Region -o report.html")

# The node answers from its own events at once. Joining a federation is in network_demo.py.
run("node init shop")
run("node import shop sales.csv")
with server("serve shop", Path("serve.log")) as url:
    headers = {"Authorization": f"Bearer {TOKEN}"}
    with httpx.Client(base_url=url, headers=headers, trust_env=False, timeout=120) as client:
        ask(client, "/v1/recommend", {"user": "C-7", "n": 3})
