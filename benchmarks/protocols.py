"""The splits on which every accuracy figure is measured.

    task = protocols.online_retail()
    task.score(kinhash.Recommender().fit(task.train))     # {"ndcg": ..., "ndcg_all": ..., ...}

Choose constants on `task.validation()`, which never touches the test events: it is the window
before a shop's test, each user's second-last item, or a tenth of a random split's training pairs.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, partial

import numpy as np
import polars as pl
from harness import data_folder

import kinhash as kh
from kinhash.data import datasets
from kinhash.data.interactions import Interactions, Schema
from kinhash.data.readers.side_tables import read_attributes
from kinhash.evaluation.papers.simhash import answered
from kinhash.evaluation.platforms import by_attribute
from kinhash.models import held_out
from kinhash.scoring import splits

SEEDS = (0, 1, 2)
# For differences of under 1%, which three splits cannot tell from chance.
MORE_SEEDS = range(100, 112)
# The time slices that are tested, and earlier ones for choosing constants.
SLICES = {"wsdream-2": (40, 48, 56, 63), "seattle": (120, 140, 160, 199)}
EARLIER_SLICES = {"wsdream-2": (20, 28, 36), "seattle": (60, 80, 100)}

_DAY, _SLICE = 86_400, 900  # seconds
_END = 1_700_000_000  # stands in for the dates that a data set lacks

_load = cache(datasets.load)


def _some_pairs(data, seed):
    return splits.by_pair(data, 0.1, seed + 1000)


@dataclass(frozen=True, eq=False)
class Task:
    """Training and test events over the same ids, and the data set's attribute tables."""

    train: Interactions
    test: Interactions
    users: object = None
    items: object = None
    split: Callable = _some_pairs  # divides `train` again, given a seed
    repeats: bool = False  # whether users take items again

    def validation(self, seed=0):
        """The same task within the training events. Call it again to go further back."""
        train, test = self.split(self.train, seed)
        return replace(self, train=train, test=test)

    def windows(self, count):
        """This many validation tasks, each before the last."""
        task = self
        return [task := task.validation() for _ in range(count)]

    def platforms(self, by):
        """A task for each platform. `by` is their number, or a user attribute such as "country"."""
        if isinstance(by, str):
            platform, names = by_attribute(self.train.users, self.users, by)
        else:
            platform, names = splits.in_turn(self.train, by), None
        train, test = (splits.to_platforms(d, platform, names) for d in (self.train, self.test))
        nothing = self.test.take(np.arange(0))
        return {n: replace(self, train=train[n], test=test.get(n, nothing)) for n in train}

    def scores(self, model):
        """Each metric of a fitted model, as a `Score` that can give intervals.

        "ndcg" is over items that are new to the user, and "ndcg_all" over all purchases.
        """
        if self.test.schema.kind == "implicit":
            found = held_out.lists(model, self.test)
            scores = {"ndcg": found.ndcg, "recall": found.recall, "fallback": found.fallback}
            if self.repeats:
                scores["ndcg_all"] = held_out.lists(model, self.test, among="all").ndcg
            return scores
        return vars(held_out.errors(model, self.test))

    def score(self, model):
        """Each metric of a fitted model, as a number."""
        return {name: score.value for name, score in self.scores(model).items()}


def score_platforms(tasks, models):
    """Each metric over all platforms' test events, each answered by its platform's model."""
    first, *rest = (task.scores(models[name]) for name, task in tasks.items())
    return {name: sum((one[name] for one in rest), first[name]).value for name in first}


def movielens(seed=0):
    """MovieLens-1M, each rating in the training set with probability 0.8."""
    return _random("ml-1m", seed)


def movielens_top_n(seed=0):
    """The same split's ratings of 4 and 5, as implicit data."""
    task = movielens(seed)
    train, test = (_clicks(d.take(d.values[:, 0] >= 4)) for d in (task.train, task.test))
    return replace(task, train=train, test=test)


def lastfm(seed=0):
    """Last.fm, with each user's artists counting 1."""
    task = _random("lastfm", seed)
    return replace(task, train=_clicks(task.train), test=_clicks(task.test))


def itm_rec(seed=0):
    """ITM-Rec. The overall rating is scored; a repeated pair stays on one side."""
    return _random("itm-rec", seed)


def movielens_100k():
    """The official `u1` split, whose test set is the first 20,000 lines of `u.data`."""
    found = _load("ml-100k")
    early = np.arange(len(found.data)) < 20_000
    train, test = found.data.take(~early).ordered, found.data.take(early).ordered
    return Task(train, test, found.users, found.items)


def wsdream(density=0.05, seed=0, name="wsdream"):
    """WS-DREAM's response times. For throughput use "wsdream-tp"; its sample allows under 5%."""
    found = _load(name)
    data = answered(found.data)
    train, test = splits.by_density(data, density, seed, cells=339 * 5825)
    return Task(train, test, found.users, found.items)


def online_retail():
    """The last 30 days of customers' purchases."""
    lines = _table("online-retail/online-retail.csv.gz", infer_schema=False)
    lines = lines.filter(pl.col("CustomerID").is_not_null(), pl.col("Quantity").cast(int) > 0)
    user = pl.col("CustomerID").cast(float).cast(int)
    data = _events(lines, user, "StockCode", pl.col("InvoiceDate").str.to_datetime())
    return _shop(data, "30d", repeats=True)


def complete_journey():
    """The last 14 days of households' purchases. `items` is the product table."""
    data = _events(_groceries(), "household_id", "product_id", "transaction_timestamp")
    products = _table("complete-journey/products.parquet")
    products = products.filter(pl.col("product_id").is_in(data.items.values))
    return _shop(data, "14d", repeats=True, items=read_attributes(products))


def xmarket(market):
    """The last tenth of the reviews in "ca", "de", "uk", "jp" or "in"."""
    lines = _table(f"xmarket/{market}.txt.gz", separator=" ", infer_schema=False)
    return _shop(_events(lines, "userId", "itemId", pl.col("date").str.to_datetime()), 0.1)


def amazon(name):
    """Each user's last item in "beauty" or "sports". `items` has brands and categories."""
    lists = _lists(f"amazon/{name}.txt").with_columns(pl.col("item").list.slice(1))
    data = _in_order(lists)
    items = read_attributes(data_folder() / f"amazon/{name}-items.csv")
    return Task(*splits.by_last(data), items=items, split=lambda data, _: splits.by_last(data))


def diginetica(seed=0):
    """The last item of 15% of the sessions that have two."""
    data = _in_order(_lists("sessions/diginetica.txt.gz"))
    data = replace(data, time=None, sequence=data.time.astype(np.int64))
    return Task(*_last_of_some(data, seed, 0), split=_last_of_some)


def bms_webview(seed=0):
    """A random item of 15% of BMS-WebView-2's sessions that have two."""
    data = _events(_lists("sessions/bms-webview-2.txt.gz").explode("item"), "user", "item")
    return Task(*_one_of_some(data, seed, 0), split=_one_of_some)


def receipts(seed=0):
    """The same for Complete Journey, with each receipt as a user."""
    data = _events(_groceries().unique(["basket_id", "product_id"]), "basket_id", "product_id")
    return Task(*_one_of_some(data, seed, 0), split=_one_of_some)


def next_slice(name, at, seed=0):
    """All cells of one of `SLICES`, from 2% of the earlier slices' cells. Time-outs stay."""
    cells = _table(f"qos-over-time/{name}.parquet").filter(pl.col("slice") <= at)
    time = _END + _SLICE * pl.col("slice").cast(int)
    data = kh.read(cells.select("user", "item", "rt", time=time), kind="qos", better="lower")
    train, test = splits.by_time(data, f"{_SLICE}s")
    return Task(train.take(np.random.default_rng(seed).random(len(train)) < 0.02), test)


RANKING = {
    "Online Retail": online_retail,
    "Complete Journey": complete_journey,
    **{f"XMarket {market}": partial(xmarket, market) for market in ("ca", "de", "uk")},
    "Amazon Beauty": partial(amazon, "beauty"),
    "Amazon Sports": partial(amazon, "sports"),
    "MovieLens-1M": movielens_top_n,
    "Last.fm": lastfm,
}
SESSIONS = {"BMS-WebView-2": bms_webview, "Diginetica": diginetica, "Receipts": receipts}


def _table(file, **options):
    path = data_folder() / file
    return pl.read_parquet(path) if path.suffix == ".parquet" else pl.read_csv(path, **options)


def _groceries():
    return _table("complete-journey/transactions.parquet").filter(pl.col("quantity") > 0)


def _lists(file):
    lines = _table(file, has_header=False, infer_schema=False, new_columns=["item"])
    items = pl.col("item").str.strip_chars().str.split(" ").cast(pl.List(pl.Int64))
    return lines.select(items).with_row_index("user")


def _events(rows, user, item, time=None):
    columns = {"user": user, "item": item} | ({} if time is None else {"time": time})
    return kh.read(rows.select(**columns), kind="implicit")


def _in_order(lists):
    """Events a day apart that end on one day for everyone, with repeats dropped."""
    rows = lists.explode("item").unique(keep="first", maintain_order=True)
    steps_left = (pl.len() - pl.int_range(pl.len())).over("user")
    return _events(rows, "user", "item", _END - _DAY * steps_left)


def _shop(data, test, **fields):
    def split(data, seed=0):
        return splits.returning(splits.by_time(data, test))

    return Task(*split(data), split=split, **fields)


def _last_of_some(data, seed, offset=1000):
    return splits.by_last(data, 0.15, seed + offset)


def _one_of_some(data, seed, offset=1000):
    data = data.ordered
    shuffled = replace(data, time=np.random.default_rng([seed, offset]).random(len(data)))
    return (replace(part, time=None) for part in splits.by_last(shuffled, 0.15, seed + offset))


def _random(name, seed):
    found = _load(name)
    return Task(*splits.by_pair(found.data, 0.2, seed), found.users, found.items)


def _clicks(data):
    return replace(data, values=np.ones((len(data), 1)), schema=Schema("implicit"))
