"""How much of pooling's gain in nDCG@10 the ranking model recovers by sharing.

python accuracy_shops_together.py [table,more,harm,steps,epsilons] [pattern of cases' names]

The rounds and contributions are the real ones. Masks are left out, since they cancel, and the noise
is drawn as one normal variable of the right variance, which saves hours. `speed_sharing.py` gives
the gain through `simulate` itself.
"""

# Each row's function is called before the next is made.
# ruff: noqa: B023

import re
import sys
from dataclasses import dataclass, replace
from functools import cache, reduce
from unittest import mock

import numpy as np
import protocols

import kinhash as kh
from kinhash.algorithms.ranking.contribute import settings
from kinhash.algorithms.ranking.contribute import tasks as planning
from kinhash.algorithms.ranking.contribute.pairs import count_pairs
from kinhash.caching import cached_property
from kinhash.data.ids import Ids
from kinhash.federation.sync_plan import SyncPlan
from kinhash.models import held_out
from kinhash.privacy.keys import Identity, new_secret
from kinhash.rounds.releases import Prior
from kinhash.rounds.terms import Dates
from kinhash.scoring.splits import in_turn

MONTH = 30 * 86_400


def priors(everyone, scored, members, seed, syncs=None, away=0, **terms):
    """What each scored platform takes home. `syncs` holds dates, and who may take part then."""
    everyone = everyone.take(in_turn(everyone, members)[everyone.user] < members - away)
    items, random = everyone.items, np.random.default_rng(seed)
    keys = {str(member): Identity(new_secret()).public for member in range(members)}
    terms = kh.Agreement(items=items, kind="implicit", ordered=everyone.has_order, **terms)
    terms = replace(terms, members=keys)
    end = np.inf if everyone.time is None else everyone.time.max() + 1
    shared, home = (), dict.fromkeys(scored, ())
    for number, (dates, allowed) in enumerate(syncs or [(Dates(end=end), None)]):
        pooled = entering(everyone, dates, allowed)
        own = {name: entering(events, dates, allowed) for name, events in scored.items()}
        plans = {name: SyncPlan(terms, Prior(items, (), shared), number, dates) for name in own}
        while round_ := next(iter(plans.values())).round:
            noise = round_.price(terms.sync_budget, members - away, terms.tolerated)[1]
            total = round_.contribution(pooled)
            for part, block in zip(round_.parts, round_.blocks(total), strict=True):
                block *= members if part.members else 1
            # Each platform takes its own noise out again, so only the others' is drawn.
            variance = noise.variance - noise.own_variance
            total += (variance**0.5 * random.standard_normal(round_.size, "f4")).astype(int)
            for name, plan in plans.items():
                vector = round_.contribution(own[name])
                common, others = plan.advance(total, noise.variance, vector, noise.own_variance)
                home[name] += tuple(others)
            shared += tuple(common)
    return {name: Prior(items, (), releases) for name, releases in home.items()}


def entering(events, dates, allowed):
    if allowed is not None:
        within = (dates.start <= events.time) & (events.time < dates.end)
        events = events.take(within & (allowed.positions(events.users) >= 0)[events.user])
    return events.trimmed().over(items=events.items).ordered


@dataclass(eq=False)
class Case:
    """Some platforms that are scored, among `members` whose events together are `everyone`."""

    everyone: object
    tasks: dict
    members: int

    def score(self, models):
        """The nDCG over all scored platforms' users, and then each platform's."""
        scores = [held_out.lists(models[name], task.test).ndcg for name, task in self.tasks.items()]
        sums = np.array([(score.totals.sum(), score.counts.sum()) for score in scores])
        return np.append(np.divide(*sums.sum(axis=0)), np.divide(*sums.T))

    def fitted(self, found):
        fits = {n: kh.Recommender().fit(t.train, prior=found.get(n)) for n, t in self.tasks.items()}
        return self.score(fits)

    @cached_property
    def bounds(self):
        pooled = kh.Recommender().fit(self.everyone)
        return self.fitted({}), self.score(dict.fromkeys(self.tasks, pooled))

    def priors(self, seed, **terms):
        own = {name: task.train for name, task in self.tasks.items()}
        return priors(self.everyone, own, self.members, seed, **terms)

    def figures(self, seeds=3, **terms):
        together = [self.fitted(self.priors(seed, **terms)) for seed in range(seeds)]
        return self.bounds[0], np.mean(together, axis=0), self.bounds[1]


def divided(task, members, scored):
    return Case(task.train, dict(list(task.platforms(members).items())[:scored]), members)


SETS = protocols.SESSIONS | protocols.RANKING
# Platforms, and how many of them are scored.
TABLE = [
    ("BMS-WebView-2", 10, 4),
    ("Diginetica", 10, 3),
    ("MovieLens-1M", 10, 10),
    ("Receipts", 10, 3),
    ("BMS-WebView-2", 50, 8),
    ("MovieLens-1M", 50, 50),
]


def case(name, members=10, scored=None):
    scored = scored or next(row[2] for row in TABLE if row[:2] == (name, members))
    return _case(name, members, scored)


@cache
def _case(name, members, scored):
    return divided(SETS[name](), members, scored)


@cache
def retail_months():
    last = protocols.online_retail()
    return [divided(t, 10, 10) for t in (last, *last.windows(3))]


def monthly(seeds=3, max_syncs=None, **terms):
    """Online Retail's last four months, each after a sync every 30 days until then."""
    rows = []
    for month in retail_months():
        events, syncs = month.everyone, []
        end, active = events.time.max() + 1, np.zeros(len(events.users))
        for back in reversed(range(int((end - events.time.min()) // MONTH))):
            dates = Dates(end - (back + 1) * MONTH, end - back * MONTH)
            syncs.append((dates, events.users.take(active < (max_syncs or np.inf))))
            active[events.user[(dates.start <= events.time) & (events.time < dates.end)]] += 1
        rows.append(month.figures(seeds, syncs=syncs, period="month", max_syncs=max_syncs, **terms))
    return np.mean(rows, axis=0)


def markets():
    """One platform a market. The same reviewer in two markets counts as two users."""
    tasks = {}
    for market in ("ca", "de", "uk", "jp", "in"):
        task = protocols.xmarket(market)
        users, at = Ids.encode([f"{market} {user}" for user in task.train.users.texts])
        sides = (replace(d, users=users, user=at[d.user]).ordered for d in (task.train, task.test))
        tasks[market] = protocols.Task(*sides)
    everyone = reduce(lambda a, b: a.extended(b), (task.train for task in tasks.values())).ordered
    for market, task in tasks.items():
        sides = (d.over(everyone.users, everyone.items).ordered for d in (task.train, task.test))
        tasks[market] = protocols.Task(*sides)
    return Case(everyone, tasks, len(tasks))


def changed(name, change):
    """Ten platforms, of which each scored one in turn has been changed."""
    usual = case(name)
    tasks = {n: protocols.Task(change(t.train), change(t.test)) for n, t in usual.tasks.items()}
    # Totals at home hold the other members' users only, so they are those of the usual sync.
    odd = Case(usual.everyone, tasks, 10)
    together = np.mean([odd.fitted(usual.priors(seed)) for seed in protocols.SEEDS], axis=0)
    return odd.fitted({}), together, [np.nan]


def tiny(events):
    return events.take(events.user < len(events.users) // 25)


def unlike(events):
    moves = np.random.default_rng(0).permutation(len(events.items)).astype(np.int32)
    return replace(events, item=moves[events.item]).ordered


def with_categories():
    products = protocols.complete_journey().items
    return case("Receipts").figures(categories=products.categories("product_category"))


def table():
    for name, members, _ in TABLE:
        yield f"{name}, {members} platforms", lambda: case(name, members).figures()
    yield "Online Retail, monthly", monthly
    for name in ("BMS-WebView-2", "MovieLens-1M"):
        yield f"{name}, aggregate", lambda: case(name).figures(privacy="aggregate")


def more():
    yield "Amazon Beauty", lambda: case("Amazon Beauty", 10, 5).figures()
    yield "Receipts, with categories", with_categories
    yield "XMarket", lambda: markets().figures()
    yield "Online Retail, max_syncs=4", lambda: monthly(max_syncs=4)
    yield "BMS-WebView-2, three of ten away", lambda: case("BMS-WebView-2").figures(away=3)


def epsilons():
    for epsilon in (1, 8):
        for name, _, _ in TABLE[:4]:
            yield f"{name}, epsilon {epsilon}", lambda: case(name).figures(epsilon=epsilon)
        yield f"Online Retail, epsilon {epsilon}", lambda: monthly(epsilon=epsilon)


def harm():
    for name in ("BMS-WebView-2", "MovieLens-1M"):
        yield f"{name}, epsilon 0.1", lambda: case(name).figures(epsilon=0.1)
        yield f"{name}, tiny", lambda: changed(name, tiny)
        yield f"{name}, unlike", lambda: changed(name, unlike)


def steps():
    """What the hashed tail and the second count add. A single count has the share of both."""

    def one_count(census, share):
        yield next(count_pairs(census, 2 * share))

    def without(head_only):
        with (
            mock.patch.object(planning, "count_pairs", one_count),
            mock.patch.object(settings, "MOST_ITEMS", settings.HEAD if head_only else 1 << 16),
        ):
            return case("Diginetica").figures()

    yield "Diginetica, head only", lambda: without(head_only=True)
    yield "Diginetica, with the tail", lambda: without(head_only=False)


def report(label, alone, together, pooled):
    gain = (together[0] - alone[0]) / (pooled[0] - alone[0])
    figures = [f"{side[0]:.4f}" for side in (alone, together, pooled)]
    figures += [f"{gain:.1%}" if pooled[0] > alone[0] else "", f"{min(together / alone) - 1:+.1%}"]
    print("| " + " | ".join([label, *figures]) + " |", flush=True)


if __name__ == "__main__":
    groups, wanted = (sys.argv[1:] or ["table"])[0].split(","), "".join(sys.argv[2:3])
    print("| Case | Alone | Together | Pooled | Recovered | Worst platform |\n" + "|---" * 6 + "|")
    for group in groups:
        cases = {f.__name__: f for f in (table, more, harm, steps, epsilons)}[group]()
        for label, measure in cases:
            if re.search(wanted, label):
                report(label, *measure())
