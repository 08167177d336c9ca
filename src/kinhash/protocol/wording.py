"""An agreement in plain words, for the operator who decides on it."""

from kinhash.protocol.guarantee import Guarantee
from kinhash.protocol.terms import PublicTerms

VOIDS = (
    "Accepting this agreement voids the differential privacy guarantee for every user who takes "
    "part, whatever the node's cap and its other agreements say."
)


def what_leaves(terms: PublicTerms) -> str:
    """What crosses a member's border."""
    if terms.privacy == "paper":
        return (
            "Each user's id and hash go to every other member, and a user's rows in the catalogue "
            "go to each member that asks for them. The relay sees only encrypted messages."
        )
    held = "choices" if terms.kind == "implicit" else "choices and values"
    sums = (
        f"sums over users: how many there are, how many have each item, and their {held}, as the "
        f'method "{terms.method}" summarises them.'
    )
    if terms.privacy == "dp":
        detail = f"Only noisy {sums} Each user's part is clipped to a fixed size."
    else:
        detail = (
            f"Exact {sums} The counts cover every item. Other sums cover only the items that 3 "
            f"members and {terms.min_users} users have. Those over pairs of items may rest on "
            "one user, so they get light noise. It blurs one isolated pair, but hides neither a "
            "long basket nor its owner's presence."
        )
        if terms.kind == "qos":
            detail += " A member that calls a rare service may solve for the others' values."
    return (
        f"{detail} No id, row or hash of a user leaves. The sums are masked, so members learn only "
        "the total over all members. The relay sees who syncs, and messages' sizes and times."
    )


def _how_often(terms: PublicTerms) -> str:
    if terms.max_syncs:
        return f"in their first {terms.max_syncs} active periods ({terms.period}), on one budget"
    return f"once in each period ({terms.period})" if terms.period else "once in their life"


def describe(terms: PublicTerms) -> str:
    """The terms, what leaves and the promise, as lines of text."""
    lines = {}
    if terms.items is not None and terms.members:
        lines["Fingerprint"] = terms.fingerprint
    if terms.amends:
        lines["Amends"] = terms.amends[-1]
    members = [
        f"{name} (key {key[:16]}, {'signed' if name in terms.signatures else 'not signed'})"
        for name, key in terms.members.items()
    ]
    if terms.handovers:
        lines["New keys"] = f"{', '.join(terms.handovers)}, with a signature in the old key's name"
    lines["Members"] = "; ".join(members) or "not named yet"
    if terms.relay:
        pinned = "its certificate is pinned" if terms.certificate else "no certificate is pinned"
        lines["Relay"] = f"{terms.relay} ({pinned})"
    names = terms.names or ("values",)
    data: list[str] = [terms.kind or "kind not given"]
    data += [f"{n} from {s.low:g} to {s.high:g}" for n, s in zip(names, terms.scales, strict=False)]
    data += [] if terms.items is None else [f"{len(terms.catalogue):,} items"]
    data += [f"{len(terms.categories):,} categories"] if terms.categories else []
    lines["Data"] = ", ".join(data)
    settings = [f"{name}={value}" for name, value in terms.settings.items()]
    lines["Method"] = ", ".join([terms.method, *["refined"] * terms.refine, *settings])
    if terms.privacy != "paper":
        lines["Who takes part"] = (
            f"Each user with at least {terms.min_rows} of the catalogue's items, "
            f"{_how_often(terms)}."
        )
        order = "The order of a user's items counts." if terms.ordered else "Order does not count."
        window = f"The last {terms.recent} are counted apart." if terms.recent else "No windows."
        lines["Time"] = f"{order} {window}"
    if terms.needed < len(terms.members):
        lines["Quorum"] = f"{terms.needed} members go ahead once they have waited {terms.wait}."
    lines["What leaves"] = what_leaves(terms)
    lines["Promise"] = str(Guarantee.of(terms))
    return "\n".join(f"{label}: {text}" for label, text in lines.items())
