"""Fitting the ranking model: learn the blend on held-out events, then build the signals on all."""

from __future__ import annotations

from dataclasses import replace

from kinhash.algorithms.ranking import learning, newcomers, validation
from kinhash.algorithms.ranking.absorb.signals import shared_signals
from kinhash.algorithms.ranking.absorb.trends import with_shared_trend
from kinhash.algorithms.ranking.blend import Blend, Evidence
from kinhash.algorithms.ranking.histories import Encoding, RatingScale
from kinhash.algorithms.ranking.ranker import Ranker
from kinhash.algorithms.ranking.signals import (
    content,
    cooccurrence,
    paths,
    spectrum,
    transitions,
    trends,
)
from kinhash.algorithms.ranking.signals.kinds import LowRank, Signals
from kinhash.algorithms.ranking.validation import Cases, Fold
from kinhash.data.interactions import Interactions, Shards
from kinhash.rounds.context import Context


def fit(data: Shards, context: Context) -> Ranker:
    scale = None if data.schema.kind == "implicit" else RatingScale.of(data)
    folds = validation.folds(data, Encoding(scale, context.recency), context.seed)
    whole, builder = next(folds), _Builder(data, context)

    blend = learning.learn((builder.evidence(fold), Cases.of(data, fold)) for fold in folds)
    ranker = builder.evidence(whole, blend).ranker(blend)
    if context.prior:
        ranker = with_shared_trend(ranker, context.prior, data, whole)
    return newcomers.placed(ranker, data, whole, context.user_features)


class _Builder:
    """Builds the signals of one fold after another."""

    def __init__(self, data: Shards, context: Context) -> None:
        self.data, self.context = data, context
        self.spectrum: LowRank | None = None

    def evidence(self, fold: Fold, blend: Blend | None = None) -> Evidence:
        """The last fold comes with the learned blend, and does without what has no weight in it."""
        data, context = self.data, self.context
        degrees = trends.degrees(data, fold)
        signals: Signals = trends.signals(data, fold, degrees)
        if (
            not blend
            or context.prior
            or any(blend.new[key] for key in blend.new if key[0] in fold.usual)
        ):
            signals |= cooccurrence.signals(data, fold, degrees)
            signals |= transitions.signals(data, fold, degrees)
            signals |= paths.signals(signals, fold, degrees)
            signals |= content.signals(context.item_features, fold, degrees)
        if blend and fold.baskets:
            signals |= cooccurrence.for_carts(data, fold, degrees)
        # Only the last fold may start from another's vectors, which have seen what others hide.
        latent = spectrum.signal(data, fold, degrees, self.spectrum if blend else None)
        self.spectrum = self.spectrum or latent
        if context.item_features:
            added = content.imagined(latent.vectors, context.item_features, degrees, slice(None))
            latent = replace(latent, vectors=latent.vectors + added)
        signals["latent factors"] = latent
        shared = (
            shared_signals(context.prior, data, fold, degrees, signals) if context.prior else {}
        )
        if isinstance(data, Interactions):
            data.ordered.release()  # The fold's copies of the events would stay to the fit's end.
        known = (degrees > 0) | bool(shared or context.item_features or not degrees.any())
        return Evidence(fold, signals | shared, degrees, known)
