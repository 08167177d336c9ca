"""Public data sets by name: as their authors publish them, or as kept under `KINHASH_DATA`."""

import os
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from kinhash.data.attributes import Attributes
from kinhash.data.interactions import Interactions
from kinhash.data.readers.events import read
from kinhash.data.readers.options import ReadOptions
from kinhash.data.readers.side_tables import read_attributes
from kinhash.errors import KinhashError

_SLICE = 15 * 60  # seconds between the time slices of QoS data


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
class Description:
    """What is known of a data set before it is read."""

    contents: str
    credit: str
    terms: str
    folder: str
    files: dict[str, ReadOptions]  # in which its events may be kept, the fullest first
    sample: str | None = None  # the one of those that holds only a part of them
    # Attribute tables: the file, and its useful columns by position with their names, or else all.
    users: tuple[str, dict[int, str]] | None = None
    items: tuple[str, dict[int, str]] | None = None
    url: str | None = None
    md5: str | None = None


# Each source's credit, terms and folder.
_MOVIELENS = "MovieLens, by GroupLens Research", "research use, no redistribution"
_WSDREAM = "WS-DREAM, by Zheng, Zhang and Lyu", "MIT", "wsdream"
_LASTFM = "Last.fm, from HetRec 2011", "non-commercial use", "lastfm"
_ITM = "ITM-Rec, by Zheng", "cite the author", "itm-rec"
_RETAIL = "UCI Online Retail, by Chen, Sain and Guo", "CC BY 4.0", "online-retail"
_XMARKET = "XMarket, by Bonab et al.", "cite the authors", "xmarket"
_DIGINETICA = "CIKM Cup 2016, as prepared for SR-GNN", "research use", "sessions"
_BMS = "KDD Cup 2000, by Blue Martini Software", "research use", "sessions"

_GENRES = (
    "action adventure animation children comedy crime documentary drama fantasy film-noir horror "
    "musical mystery romance sci-fi thriller war western"
)


def _wsdream(value: str, contents: str, better: str) -> Description:
    options: ReadOptions = {"kind": "qos", "value": value, "better": better, "missing": -1}
    services = {2: "provider", 4: "country", 6: "network", 7: "latitude", 8: "longitude"}
    return Description(
        f"{contents} from 339 sites to 5,825 web services",
        *_WSDREAM,
        {f"{value}Matrix.txt": options | {"layout": "wide"}, f"{value}_sample.csv": options},
        sample=f"{value}_sample.csv",
        users=("userlist.txt", {2: "country", 4: "network", 5: "latitude", 6: "longitude"}),
        items=("wslist.txt", services),
        url="https://zenodo.org/records/1133476/files/wsdream_dataset1.zip",
        md5="dde1f1f275d78d65b27015447f9db0e5",
    )


def _amazon(category: str) -> Description:
    credit = "Amazon reviews, by McAuley et al., as prepared for S3-Rec by Zhou et al."
    about = f"users' {category} products in order, with tags", credit, "research use", "amazon"
    options: ReadOptions = {"layout": "lists", "user": 0}
    return Description(*about, {f"{category}.txt": options}, items=(f"{category}-items.csv", {}))


def _slices(name: str, contents: str, credit: str, options: ReadOptions) -> Description:
    about, file = (f"{contents} by time slice", credit, "MIT", "qos-over-time"), f"{name}.parquet"
    options |= {"kind": "qos", "better": "lower", "time": "slice", "time_format": "seconds"}
    return Description(*about, {file: options}, sample=file)


SETS = {
    "ml-100k": Description(
        "100,000 film ratings",
        *_MOVIELENS,
        "ml-100k",
        {"u.data": {}},
        items=("u.item", dict(enumerate(_GENRES.split(), start=6))),
        url="https://files.grouplens.org/datasets/movielens/ml-100k.zip",
        md5="0e33842e24a9c977be4e0107933c0723",
    ),
    "ml-1m": Description(
        "1,000,209 film ratings",
        *_MOVIELENS,
        "ml-1m",
        {"ratings.dat": {}, "ratings.csv": {}},
        items=("movies.dat", {2: "genres"}),
        url="https://files.grouplens.org/datasets/movielens/ml-1m.zip",
        md5="c4d9eecfca2ab87c1945afe126590906",
    ),
    "wsdream": _wsdream("rt", "response times", "lower"),
    "wsdream-tp": _wsdream("tp", "throughputs", "higher"),
    "lastfm": Description("play counts", *_LASTFM, {"user_artists.dat": {"kind": "implicit"}}),
    "itm-rec": Description(
        "5,230 ratings on four criteria",
        *_ITM,
        {"ratings.csv": {"value": ["Rating", "App", "Data", "Ease"]}},
    ),
    "online-retail": Description(
        "a gift shop's order lines, with guests and returns",
        *_RETAIL,
        {"online-retail.csv.gz": {"kind": "implicit", "order": "InvoiceNo"}},
    ),
    "complete-journey": Description(
        "2,469 households' grocery receipts",
        "The Complete Journey, by 84.51°, through the completejourney package",
        "research and teaching",
        "complete-journey",
        {"transactions.parquet": {"kind": "implicit", "order": "basket_id"}},
        items=("products.parquet", {}),
    ),
    **{
        f"xmarket-{at}": Description(f"Amazon's {at} ratings", *_XMARKET, {f"{at}.txt.gz": {}})
        for at in ("ca", "de", "in", "jp", "uk")
    },
    **{f"amazon-{category}": _amazon(category) for category in ("beauty", "sports")},
    "diginetica": Description(
        "sessions in order", *_DIGINETICA, {"diginetica.txt.gz": {"layout": "lists"}}
    ),
    "bms-webview-2": Description(
        "sessions without order", *_BMS, {"bms-webview-2.txt.gz": {"layout": "baskets"}}
    ),
    "wsdream-2": _slices(
        "wsdream-2", "response times", "WS-DREAM, by Zhang, Zheng and Lyu", {"timeout": 20}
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


def find(name: str, path: str | os.PathLike[str] | None = None) -> Path | None:
    """The fullest copy at `path`, or else under `KINHASH_DATA` or among the downloads."""
    entry = _entry(name)
    if path is not None and Path(path).is_file():
        return Path(path)
    roots = [path] if path is not None else [os.environ.get("KINHASH_DATA"), _downloads()]
    folders = [Path(path)] if path is not None else []
    folders += [Path(root, entry.folder) for root in roots if root]
    # WS-DREAM's archive unpacks into a folder of its own.
    places = [folder / inner for folder in folders for inner in ("", "dataset1")]
    return next((at / file for file in entry.files for at in places if (at / file).is_file()), None)


def load(name: str, path: str | os.PathLike[str] | None = None) -> Dataset:
    """Read a data set that is on this machine. Nothing is downloaded.

    Args:
        name: One of those that `kinhash datasets list` shows.
        path: Its file or folder. By default it is sought under `KINHASH_DATA`, and among what
            `fetch` has downloaded.
    """
    entry = _entry(name)
    if (found := find(name, path)) is None:
        files = " or ".join(entry.files)
        if path is not None:
            raise KinhashError(f"{path} does not hold {name}, whose events are in {files}")
        fetched = f"run `kinhash datasets fetch {name}`, or " * bool(entry.url)
        raise KinhashError(
            f"{name} is not on this machine; {fetched}put {files} in $KINHASH_DATA/{entry.folder}"
        )
    file = max(entry.files, key=lambda file: Path(file).suffix == found.suffix)
    data = read(found, **entry.files[file])
    if entry.files[file].get("time") == "slice":
        data = replace(data, time=data.times * _SLICE)
    users, items = (table and _attributes(found, *table) for table in (entry.users, entry.items))
    return Dataset(name, data, users, items, file == entry.sample, entry.credit)


def _attributes(events: Path, name: str, names: dict[int, str]) -> Attributes | None:
    if not (file := events.with_name(name)).is_file():
        return None
    table = read_attributes(file, encoding="latin-1")
    named = (replace(c, name=names[at]) for at, c in enumerate(table.columns, 1) if at in names)
    return replace(table, columns=tuple(named)) if names else table


def fetch(name: str) -> Path:
    """Download one of the data sets that `kinhash datasets list` shows, and give its folder.

    One that was downloaded before is not fetched again.
    """
    entry = _entry(name)
    published, folder = next(iter(entry.files)), _downloads() / entry.folder
    if entry.url is None:
        raise KinhashError(
            f"kinhash knows no address for {name} ({entry.credit}); "
            f"put its {published} in $KINHASH_DATA/{entry.folder}"
        )
    try:
        if not folder.is_dir():
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                files = _download(entry, scratch)
                inside = next(file for file in files if file.name == published)
                inside.parent.rename(folder)  # In one step, so a folder that exists is whole.
    except OSError as error:
        raise KinhashError(
            f"cannot write to {folder.parent}: {error.strerror}; point KINHASH_CACHE elsewhere"
        ) from error
    return folder


def _download(entry: Description, scratch: str) -> list[Path]:
    import pooch

    pooch.get_logger().setLevel("WARNING")
    downloader = pooch.HTTPDownloader(chunk_size=1 << 16, timeout=30)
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
