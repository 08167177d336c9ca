"""A node's settings, in `node.json`."""

from __future__ import annotations

import json
import zlib
from pathlib import Path
from typing import Any, Literal

from kinhash.data.files import write_private
from kinhash.errors import KinhashError
from kinhash.protocol.record import Json
from kinhash.protocol.term_checks import duration

VERSION = 2

_FILE = "node.json"


class Feed(Json):
    """A source from which `node run` imports."""

    location: str  # a path, a glob or env:NAME; never a password
    options: dict[str, Any]  # of `read`


class NodeConfig(Json):
    """The file has a checksum, since one changed bit could change what is shared or kept."""

    format: Literal["kinhash node"] = "kinhash node"
    version: int = VERSION
    name: str
    half_life: str | None = None
    share_guests: bool = False
    keep: str | None = None
    sources: tuple[Feed, ...] = ()

    def changed(self, **given: Any) -> NodeConfig:
        """A copy with the settings that are not None. A length of "none" removes that setting."""
        changes = {name: value for name, value in given.items() if value is not None}
        for name in changes.keys() & {"half_life", "keep"}:
            changes[name] = None if changes[name] == "none" else duration(name, changes[name])
        return self.model_copy(update=changes)

    @property
    def locations(self) -> list[str]:
        return [source.location for source in self.sources]

    @property
    def _checksum(self) -> int:
        return zlib.crc32(json.dumps(self.model_dump(mode="json")).encode())

    def write(self, folder: Path) -> None:
        settings = self.model_dump(mode="json") | {"checksum": self._checksum}
        write_private(folder / _FILE, (json.dumps(settings, indent=2) + "\n").encode())

    @staticmethod
    def read(folder: Path) -> NodeConfig:
        path = folder / _FILE
        way_back = "restore it from a backup, and change settings with `kinhash node configure`"
        try:
            settings = json.loads(path.read_bytes())
            if (version := settings["version"]) > VERSION:
                raise KinhashError(
                    f"{path} has format version {version}, newer than the {VERSION} that this "
                    f"kinhash reads; upgrade kinhash, or if no newer one ran, {way_back}"
                )
            checksum = None if version == 1 else settings.pop("checksum")
            config = NodeConfig(**settings)
            if version != 1 and checksum != config._checksum:
                raise ValueError
        except OSError as error:
            raise KinhashError(
                f"{folder} is not a node ({_FILE}: {error.strerror}); make one with "
                "`kinhash node init FOLDER`, or restore the file from a backup"
            ) from error
        except (ValueError, TypeError, LookupError, RecursionError) as error:
            raise KinhashError(f"{path} is damaged or was edited; {way_back}") from error
        return config
