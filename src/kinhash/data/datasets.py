"""Public data sets by name: as their authors publish them, or as kept under `KINHASH_DATA`."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from kinhash.data.readers.options import ReadOptions
from kinhash.errors import KinhashError

if TYPE_CHECKING:
    from kinhash.data.attributes import Attributes
    from kinhash.data.interactions import Interactions


@dataclass(frozen=True, eq=False)
class Dataset:
    """A data set's events and tables.

    Attributes:
        name: As `load` knows it.
        data: The events.
        users: The users' attributes, where the data set has them.
        items: The same for items.
        sample: True if this copy holds only a part of the published events.
        credit: Whose data it is.
    """

    name: str
    data: Interactions
    users: Attributes | None
    items: Attributes | None
    sample: bool
    credit: str


@dataclass(frozen=True)
class Copy:
    """One file in which a data set's events may be kept."""

    path: Path
    options: ReadOptions = field(default_factory=ReadOptions)
    sample: bool = False


@dataclass(frozen=True)
class _Table:
    file: str
    # The useful columns by position, with the names that they get; or None for all as they are.
    columns: dict[int, str] | None = None


@dataclass(frozen=True)
class Description:
    """What is known of a data set before it is read."""

    contents: str
    credit: str
    terms: str
    folder: str
    copies: tuple[Copy, ...]  # the best first
    options: ReadOptions = field(default_factory=ReadOptions)
    users: _Table | None = None
    items: _Table | None = None
    url: str | None = None
    md5: str | None = None
    slice_seconds: float = 1  # the unit of its times, where they count slices from the start


def _wsdream(value: str, contents: str, better: str) -> Description:
    return Description(
        f"{contents} from 339 sites to 5,825 web services",
        "WS-DREAM, by Zheng, Zhang and Lyu",
        "MIT",
        "wsdream",
        (
            Copy(Path(f"{value}Matrix.txt"), {"layout": "wide", "missing": -1}),
            Copy(Path(f"{value}_sample.csv"), {"missing": -1}, sample=True),
        ),
        {"kind": "qos", "value": value, "better": better},
        _Table("userlist.txt", {2: "country", 4: "network", 5: "latitude", 6: "longitude"}),
        _Table(
            "wslist.txt", {2: "provider", 4: "country", 6: "network", 7: "latitude", 8: "longitude"}
        ),
        "https://zenodo.org/records/1133476/files/wsdream_dataset1.zip",
        "dde1f1f275d78d65b27015447f9db0e5",
    )


def _xmarket(market: str) -> Description:
    return Description(
        f"dated ratings from Amazon's {market} market",
        "XMarket, by Bonab et al.",
        "cite the authors",
        "xmarket",
        (Copy(Path(f"{market}.txt.gz")),),
    )


def _amazon(category: str) -> Description:
    return Description(
        f"users' {category} products in order, with tags",
        "Amazon reviews, by McAuley et al., as prepared for S3-Rec by Zhou et al.",
        "research use",
        "amazon",
        (Copy(Path(f"{category}.txt")),),
        {"layout": "lists", "user": 0},
        items=_Table(f"{category}-items.csv"),
    )


def _sessions(name: str, contents: str, credit: str, layout: str) -> Description:
    copies = (Copy(Path(f"{name}.txt.gz")),)
    return Description(contents, credit, "research use", "sessions", copies, {"layout": layout})


def _slices(name: str, contents: str, credit: str, options: ReadOptions) -> Description:
    return Description(
        f"{contents} by time slice",
        credit,
        "MIT",
        "qos-over-time",
        (Copy(Path(f"{name}.parquet"), sample=True),),
        {"kind": "qos", "better": "lower", "time": "slice", "time_format": "seconds", **options},
        slice_seconds=15 * 60,
    )


_GENRES = (
    "action adventure animation children comedy crime documentary drama fantasy film-noir horror "
    "musical mystery romance sci-fi thriller war western"
)
_MOVIELENS = "MovieLens, by GroupLens Research", "research use, no redistribution"

SETS = {
    "ml-100k": Description(
        "100,000 film ratings",
        *_MOVIELENS,
        "ml-100k",
        (Copy(Path("u.data")),),
        items=_Table("u.item", dict(enumerate(_GENRES.split(), start=6))),
        url="https://files.grouplens.org/datasets/movielens/ml-100k.zip",
        md5="0e33842e24a9c977be4e0107933c0723",
    ),
    "ml-1m": Description(
        "1,000,209 film ratings",
        *_MOVIELENS,
        "ml-1m",
        (Copy(Path("ratings.dat")), Copy(Path("ratings.csv"))),
        items=_Table("movies.dat", {2: "genres"}),
        url="https://files.grouplens.org/datasets/movielens/ml-1m.zip",
        md5="c4d9eecfca2ab87c1945afe126590906",
    ),
    "wsdream": _wsdream("rt", "response times", "lower"),
    "wsdream-tp": _wsdream("tp", "throughputs", "higher"),
    "lastfm": Description(
        "92,834 play counts",
        "Last.fm, from HetRec 2011",
        "non-commercial use",
        "lastfm",
        (Copy(Path("user_artists.dat")),),
        {"kind": "implicit"},
    ),
    "itm-rec": Description(
        "5,230 ratings on four criteria",
        "ITM-Rec, by Zheng",
        "cite the author",
        "itm-rec",
        (Copy(Path("ratings.csv")),),
        {"value": ["Rating", "App", "Data", "Ease"]},
    ),
    "online-retail": Description(
        "a gift shop's order lines, with guests and returns",
        "UCI Online Retail, by Chen, Sain and Guo",
        "CC BY 4.0",
        "online-retail",
        (Copy(Path("online-retail.csv.gz")),),
        {"kind": "implicit", "order": "InvoiceNo"},
    ),
    "complete-journey": Description(
        "2,469 households' grocery receipts",
        "The Complete Journey, by 84.51°, through the completejourney package",
        "research and teaching",
        "complete-journey",
        (Copy(Path("transactions.parquet")),),
        {"kind": "implicit", "order": "basket_id"},
        items=_Table("products.parquet"),
    ),
    **{f"xmarket-{market}": _xmarket(market) for market in ("ca", "de", "in", "jp", "uk")},
    **{f"amazon-{category}": _amazon(category) for category in ("beauty", "sports")},
    "diginetica": _sessions(
        "diginetica", "sessions in order", "CIKM Cup 2016, as prepared for SR-GNN", "lists"
    ),
    "bms-webview-2": _sessions(
        "bms-webview-2",
        "sessions without order",
        "KDD Cup 2000, by Blue Martini Software",
        "baskets",
    ),
    "wsdream-2": _slices(
        "wsdream-2",
        "web services' response times",
        "WS-DREAM, by Zhang, Zheng and Lyu",
        {"timeout": 20},
    ),
    "seattle": _slices("seattle", "a network's latencies", "NetLatency-Data, by Zhu et al.", {}),
}


def _entry(name: str) -> Description:
    if name not in SETS:
        raise KinhashError(f'there is no data set "{name}"; choose from: {", ".join(SETS)}')
    return SETS[name]


def _downloads() -> Path:
    import pooch

    return Path(os.environ.get("KINHASH_CACHE") or pooch.os_cache("kinhash"))


def find(name: str, path: str | os.PathLike[str] | None = None) -> Copy | None:
    """The fullest copy at `path`, or else under `KINHASH_DATA` or among the downloads."""
    entry = _entry(name)
    if path is not None and Path(path).is_file():
        named = [copy for copy in entry.copies if copy.path.suffix == Path(path).suffix]
        return replace((named or entry.copies)[0], path=Path(path))
    if path is not None:
        folders = [Path(path), Path(path, entry.folder)]
    else:
        roots = filter(None, [os.environ.get("KINHASH_DATA"), _downloads()])
        folders = [Path(root, entry.folder) for root in roots]
    for copy in entry.copies:
        for folder in folders:
            for file in (folder / copy.path, folder / "dataset1" / copy.path):
                if file.is_file():
                    return replace(copy, path=file)
    return None


def load(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """Read a data set that is on this machine. Nothing is downloaded.

    Args:
        name: One of those that `kinhash datasets list` shows.
        path: Its file or folder. By default it is sought under `KINHASH_DATA`, and among what
            `fetch` has downloaded.
    """
    from kinhash.data.readers.events import read

    entry, copy = _entry(name), find(name, path)
    if copy is None:
        files = " or ".join(str(copy.path) for copy in entry.copies)
        if path is not None:
            raise KinhashError(f"{path} does not hold {name}, whose events are in {files}")
        fetched = f"run `kinhash datasets fetch {name}`, or " * bool(entry.url)
        raise KinhashError(
            f"{name} is not on this machine; {fetched}put {files} in $KINHASH_DATA/{entry.folder}"
        )
    data = read(copy.path, **(entry.options | copy.options))
    if data.time is not None:
        data = replace(data, time=data.time * entry.slice_seconds)
    users, items = (_attributes(copy.path.parent, table) for table in (entry.users, entry.items))
    return Dataset(name, data, users, items, copy.sample, entry.credit)


def _attributes(folder: Path, table: _Table | None) -> Attributes | None:
    from kinhash.data.readers.side_tables import read_attributes

    if table is None or not (folder / table.file).is_file():
        return None
    whole = read_attributes(folder / table.file, encoding="latin-1")
    if table.columns is None:
        return whole
    columns = [
        replace(column, name=table.columns[at])
        for at, column in enumerate(whole.columns, start=1)
        if at in table.columns
    ]
    return replace(whole, columns=tuple(columns))


def fetch(name: str, advance: Callable[[int, int | None], None] = lambda *_: None) -> Path:
    """Download a data set, unless that was done before, and give its folder.

    Args:
        name: One of those that `kinhash datasets list` shows.
        advance: Called with the size of each piece that arrives, and the whole size if known.
    """
    entry = _entry(name)
    if entry.url is None:
        raise KinhashError(
            f"kinhash knows no address for {name} ({entry.credit}); "
            f"put its {entry.copies[0].path} in $KINHASH_DATA/{entry.folder}"
        )
    folder = _downloads() / entry.folder
    try:
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                files = _download(entry, scratch, _Bar(advance))
                inside = next(file for file in files if file.name == entry.copies[0].path.name)
                inside.parent.rename(folder)  # In one step, so a folder that exists is whole.
    except OSError as error:
        raise KinhashError(
            f"cannot write to {folder.parent}: {error.strerror}; point KINHASH_CACHE elsewhere"
        ) from error
    return folder


class _Bar:
    """What pooch expects of a progress bar."""

    def __init__(self, advance: Callable[[int, int | None], None]) -> None:
        self.total, self._advance = 0, advance

    def update(self, step: int) -> None:
        self._advance(step, self.total or None)

    def reset(self) -> None: ...

    def close(self) -> None: ...


def _download(entry: Description, scratch: str, bar: _Bar) -> list[Path]:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(progressbar=bar, chunk_size=1 << 16, timeout=30)
    try:
        files = pooch.retrieve(
            entry.url, f"md5:{entry.md5}", "archive", scratch, pooch.Unzip(), downloader
        )
    except OSError as error:
        raise KinhashError(
            f"cannot download {entry.url}: {error}; try again, or unpack a copy under $KINHASH_DATA"
        ) from error
    except ValueError as error:
        raise KinhashError(
            f"{entry.url} does not have the published checksum, so it was not kept; try again"
        ) from error
    return list(map(Path, files))
