"""Fitting the ranking model: learn the blend on held-out events, then build the signals on all."""

from dataclasses import replace
from functools import partial
from operator import call

from kinhash.algorithms.ranking import learning, newcomers, validation
from kinhash.algorithms.ranking.absorb.signals import shared_signals
from kinhash.algorithms.ranking.absorb.trends import with_shared_trend
from kinhash.algorithms.ranking.blend import Blend, Evidence
from kinhash.algorithms.ranking.histories import Encoding, RatingScale
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.signals import content, cooccurrence, spectrum, transitions, trends
from kinhash.algorithms.ranking.signals.kinds import LowRank, Signals
from kinhash.algorithms.ranking.validation import Cases, Fold
from kinhash.data.interactions import Interactions, Shards
from kinhash.kernels.arrays import Floats
from kinhash.kernels.threads import each
from kinhash.rounds.context import Context

# Much of a fold's two halves is serial, so they run side by side, up to this many events. Beyond,
# memory matters more.
_MOST_AT_ONCE = 2_000_000


def fit(data: Shards, context: Context, scale: RatingScale | None = None) -> Ranker:
    """Ratings come with their `scale`."""
    folds = validation.folds(data, Encoding(scale, context.recency), context.seed)
    whole, builder = next(folds), _Builder(data, context)
    blend = learning.learn((builder.evidence(fold), Cases.of(data, fold)) for fold in folds)
    evidence = builder.evidence(whole, blend)
    ranker = evidence.ranker(blend)
    if context.prior:
        ranker = with_shared_trend(ranker, evidence.usual | blend, context.prior, data, whole)
    return newcomers.placed(ranker, data, whole, context.user_features)


class _Builder:
    """Builds the signals of one fold after another. The last comes with the learned blend."""

    def __init__(self, data: Shards, context: Context) -> None:
        self.data, self.prior, self.features = data, context.prior, context.item_features
        self.spectrum: LowRank | None = None

    def evidence(self, fold: Fold, blend: Blend | None = None) -> Evidence:
        data, degrees = self.data, trends.degrees(self.data, fold)
        tasks = [partial(half, fold, degrees, blend) for half in (self._pairs, self._dense)]
        at_once = isinstance(data, Interactions) and len(data) <= _MOST_AT_ONCE
        pairs, dense = each(call, tasks) if at_once else map(call, tasks)
        own = dense | pairs
        shared = shared_signals(self.prior, data, fold, degrees, own) if self.prior else {}
        if isinstance(data, Interactions):
            data.ordered.release()  # The fold's copies of the events would stay to the fit's end.
        known = (degrees > 0) | bool(shared or self.features or not degrees.any())
        return Evidence(fold, own | shared, degrees, known)

    def _dense(self, fold: Fold, degrees: Floats, blend: Blend | None) -> Signals:
        # Only the last fold may start from another's vectors, which have seen what others hide.
        latent = spectrum.signal(self.data, fold, degrees, self.spectrum if blend else None)
        self.spectrum = self.spectrum or latent
        if self.features:
            added = content.imagined(latent.vectors, self.features, degrees, slice(None))
            latent = replace(latent, vectors=latent.vectors + added)
        return trends.signals(self.data, fold, degrees) | {"latent factors": latent}

    def _pairs(self, fold: Fold, degrees: Floats, blend: Blend | None) -> Signals:
        data, signals = self.data, Signals()
        unused = blend and not any(w for (view, _), w in blend.new.items() if view in fold.usual)
        if self.prior or not unused:
            signals |= cooccurrence.signals(data, fold, degrees)
            signals |= transitions.signals(data, fold, degrees)
            signals |= transitions.two_steps(signals, fold, degrees)
            signals |= content.signals(self.features, fold, degrees)
        if blend and fold.baskets:
            signals |= cooccurrence.for_carts(data, fold, degrees)
        return signals
