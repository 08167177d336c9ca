"""Generated events that behave like real ones, for demos, documentation, tests and benchmarks.

Users and items have latent factors, and users mostly choose what they like. In a dated shop they
buy for a few needs instead. Popularity and history lengths are skewed. The same arguments always
give the same events.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from kinhash.data.ids import Ids
from kinhash.data.interactions import Better, Interactions, Schema
from kinhash.errors import KinhashError
from kinhash.kernels.arrays import Floats, Ints
from kinhash.kernels.threads import in_blocks

_RANK = 8
_CLUSTERS = 24
_BLOCK_EVENTS = 1 << 18
_YEAR_START, _YEAR = 1_735_689_600, 365 * 86_400  # 2025, in seconds
_SEASON = 0.08  # the mean distance of an event from its item's peak, in years
_QOS: dict[str, Better] = {"rt": "lower", "tp": "higher"}

# A dated shop. These give it about the long tail, history lengths and lift between items of
# BMS-WebView-2 and Diginetica.
_SALES_SPREAD = 1.6  # of the logarithms of the items' sales
_COMPANIONS = 4  # half of a need's lines fall within this many average items of it, on either side
_NEED_LINES = 12  # a user has one more need for each so many lines
_TRIPS = 3  # the most baskets for one need
_SHOP_SEASON = 0.15  # in years, from a need's season to its date, and from that to each trip


def ratings(
    users: int = 500,
    items: int = 300,
    events: int | None = None,
    *,
    seed: int = 0,
    times: bool = False,
    text_ids: bool = False,
) -> Interactions:
    """Ratings from 1 to 5, in a value named `rating`.

    Args:
        users: How many users. Each has at least one event.
        items: The catalogue's size. An item that nobody chose is left out.
        events: How many events, each of a different pair unless they are a shop's. By default
            30 a user, or as many as fill a quarter of the matrix.
        seed: Picks the latent factors and the events.
        times: Date the events within 2025, mostly in each item's own season.
        text_ids: Use ids such as "u7" and "i12" in place of numbers from 0.
    """
    model = _LatentModel(users, items, seed)

    def rate(rng: np.random.Generator, user: Ints, item: Ints) -> Floats:
        biases = 0.35 * model.user_bias[user] + 0.4 * model.item_bias[item]
        stars = 3.1 + biases + 0.6 * model.match(user, item) + rng.normal(0, 0.6, len(user))
        return stars.round().clip(1, 5)[:, None]

    return model.events(events, Schema("ratings", ("rating",)), rate, times, text_ids)


def implicit(
    users: int = 500,
    items: int = 300,
    events: int | None = None,
    *,
    seed: int = 0,
    times: bool = False,
    text_ids: bool = False,
) -> Interactions:
    """Clicks or purchases, each counting 1. The arguments are those of `ratings`.

    With `times` they are a shop's: a few items make most of the sales, each goes together with a
    few others and has a season, lines with one time are a basket, and users buy some items again.
    """

    def count(rng: np.random.Generator, user: Ints, item: Ints) -> Floats:
        return np.ones((len(user), 1))

    model = _LatentModel(users, items, seed)
    return model.events(events, Schema("implicit"), count, times, text_ids)


def qos(
    users: int = 100,
    items: int = 200,
    events: int | None = None,
    *,
    seed: int = 0,
    times: bool = False,
    text_ids: bool = False,
    values: Sequence[str] = ("rt",),
    failures: float = 0.0,
) -> Interactions:
    """Calls from sites to services, with a heavy tail. Other arguments are those of `ratings`.

    Args:
        values: Any of "rt" (response time in seconds) and "tp" (throughput in kbit/s).
        failures: About this share of calls fail and have the value -1. Services differ in it.
    """
    if not values or not set(values) <= set(_QOS):
        raise KinhashError(f'values is {values!r}; give a list of "rt", "tp" or both')
    model = _LatentModel(users, items, seed)

    def call(rng: np.random.Generator, user: Ints, item: Ints) -> Floats:
        biases = 0.4 * model.user_bias[user] + 0.7 * model.item_bias[item]
        quality = biases + 0.5 * model.match(user, item)
        jitter = 0.15 * rng.standard_t(4, (2, len(user))).clip(-12, 12)
        measured = {"rt": np.exp(jitter[0] - quality - 0.5), "tp": np.exp(jitter[1] + quality + 3)}
        columns = np.stack([measured[name] for name in values], axis=1).round(3).clip(0.001)
        flakiness = np.exp(-model.item_bias[item] - 0.5)  # Its mean over services is 1.
        columns[rng.random(len(user)) < failures * flakiness] = -1
        return columns

    schema = Schema("qos", tuple(values), tuple(_QOS[name] for name in values))
    return model.events(events, schema, call, times, text_ids)


class _LatentModel:
    """Item `i` lies in cluster `i % clusters`, and is less popular the larger `i` is."""

    def __init__(self, users: int, items: int, seed: int) -> None:
        if min(users, items) < 1:
            raise KinhashError("generated data needs at least one user and one item")
        self.users, self.items, self.seed, rng = users, items, seed, np.random.default_rng(seed)
        self.clusters = rng.standard_normal((min(_CLUSTERS, items), _RANK), dtype=np.float32)
        own = rng.standard_normal((items, _RANK), dtype=np.float32)
        self.item_factors = 0.85 * self.clusters[np.arange(items) % len(self.clusters)] + 0.5 * own
        self.user_factors = rng.standard_normal((users, _RANK), dtype=np.float32) / _RANK**0.5
        self.user_bias, self.item_bias = rng.standard_normal(users), rng.standard_normal(items)
        self.activity = rng.lognormal(0, 0.9, users)
        # Shuffled, so that an id says nothing of cluster or popularity.
        self.item_ids = rng.permutation(items).astype(np.int32)
        self.seasons = rng.random(items)  # the share of the year at which each sells best
        sales = rng.lognormal(0, _SALES_SPREAD, items)
        self.arc_ends = np.cumsum(sales) / sales.sum()  # of the items, in a shop

    def match(self, user: Ints, item: Ints) -> Floats:
        """How well each item suits its user, with a variance of about 1."""
        return np.einsum("er,er->e", self.user_factors[user], self.item_factors[item])

    def events(
        self,
        count: int | None,
        schema: Schema,
        measure: Callable[[np.random.Generator, Ints, Ints], Floats],
        times: bool,
        text_ids: bool,
    ) -> Interactions:
        users, items = self.users, self.items
        lengths = self._lengths(users * min(30, -(-items // 4)) if count is None else count)

        def block(first: int, last: int) -> tuple[Ints, Ints, Floats, Floats]:
            rng = np.random.default_rng([self.seed, first, 1])
            if times and schema.kind == "implicit":
                user, item, when = self._shop(rng, first, lengths[first:last])
                values = measure(rng, user, item)
            else:
                user, item = self._choose(rng, first, lengths[first:last])
                values, when = measure(rng, user, item), self._in_season(rng, item)
            return user, self.item_ids[item], values, _YEAR_START + np.floor(when * _YEAR)

        size = max(1, _BLOCK_EVENTS * users // int(lengths.sum()))
        blocks = in_blocks(block, users, size)
        user, item, values, time = map(np.concatenate, zip(*blocks, strict=True))
        ids = Ids(np.arange(users)), Ids(np.arange(items))
        data = Interactions(*ids, user, item, values, schema, time if times else None).trimmed()
        if text_ids:
            return replace(data, users=_named("u", data.users), items=_named("i", data.items))
        return data

    def _in_season(self, rng: np.random.Generator, item: Ints) -> Floats:
        """When each item is chosen, as a share of the year."""
        return (self.seasons[item] + rng.laplace(0, _SEASON, len(item))) % 1

    def _shop(
        self, rng: np.random.Generator, first: int, lengths: Ints
    ) -> tuple[Ints, Ints, Floats]:
        """A block of users' order lines, with when each was bought as a share of the year.

        The items lie round a circle, each on an arc as long as its share of sales. A user's need is
        a point on it, and they buy around that point, so neighbours go together. The circle is also
        the year, so an item's place is its season.
        """
        user = np.repeat(np.arange(len(lengths)), lengths)
        needs = 1 + lengths // _NEED_LINES
        need = (np.cumsum(needs) - needs)[user] + rng.integers(needs[user])
        point = rng.random(needs.sum())
        # Cauchy's long tails send some lines anywhere in the catalogue.
        place = point[need] + rng.standard_cauchy(len(need)) * _COMPANIONS / self.items
        item = self.arc_ends.searchsorted(place % 1).clip(max=self.items - 1)

        arises = point + rng.laplace(0, _SHOP_SEASON, len(point))
        trips = (arises + rng.laplace(0, _SHOP_SEASON, (_TRIPS, len(point)))) % 1
        when = trips[rng.integers(_TRIPS, size=len(need)), need]
        # An item that a user draws twice is bought again later.
        again = np.ones(len(user), dtype=bool)
        again[np.unique(user * self.items + item, return_index=True)[1]] = False
        when[again] += (1 - when[again]) * rng.random(again.sum())
        return (first + user).astype(np.int32), item, when

    def _lengths(self, count: int) -> Ints:
        users, items = self.users, self.items
        if not users <= count <= users * items:
            raise KinhashError(
                f"{users:,} users and {items:,} items allow {users:,} to {users * items:,} "
                f"events, not {count:,}"
            )
        longest = min(items, max(items // 2, 2 * -(-count // users)))
        rng = np.random.default_rng([self.seed, 0, 2])
        lengths = np.ones(users, dtype=np.int64)
        while left := count - int(lengths.sum()):
            shares = self.activity * (lengths < longest)
            lengths = (lengths + rng.multinomial(left, shares / shares.sum())).clip(max=longest)
        return lengths

    def _choose(self, rng: np.random.Generator, first: int, lengths: Ints) -> tuple[Ints, Ints]:
        """Different items for each user of a block, drawn until each has enough."""
        items, clusters, block = self.items, len(self.clusters), np.arange(len(lengths))
        matches = np.einsum("ur,nr->un", self.user_factors[first + block], self.clusters)
        preference = np.exp(1.5 * matches).astype(np.float64)
        preference /= preference.sum(axis=1, keepdims=True)
        depth = -(-items // clusters)
        done, keys, short = [], np.empty(0, dtype=np.int64), lengths
        attempt = 0
        while len(active := np.flatnonzero(short)):
            user = np.repeat(active, short[active])
            if attempt < 8:
                counts = rng.multinomial(short[active], preference[active]).ravel()
                cluster = np.repeat(np.tile(np.arange(clusters), len(active)), counts)
                place = ((depth + 1) ** rng.random(len(user)) - 1).astype(np.int64)  # Zipf's law
                item = (place * clusters + cluster) % items
            else:  # These users have used up the popular items of their clusters.
                item = rng.integers(0, items, len(user))
            keys = np.sort(np.concatenate([keys, user * items + item]))
            keys = keys[np.diff(keys, prepend=-1) > 0]
            owner = keys // items
            short = np.where(short > 0, lengths - np.bincount(owner, minlength=len(block)), 0)
            done.append(keys[short[owner] == 0])
            keys, attempt = keys[short[owner] > 0], attempt + 1
        user, item = np.divmod(np.sort(np.concatenate(done)), items)
        return (first + user).astype(np.int32), item


def _named(prefix: str, ids: Ids) -> Ids:
    return Ids(np.array([prefix + text for text in ids.texts], dtype=object))
