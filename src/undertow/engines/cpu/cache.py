"""Keeps machine code on disk between processes.

An entry is named by a digest of everything that its contents depend on, so it cannot be stale.
The cache only ever saves time: whatever goes wrong with it, the code is compiled again.
"""

from __future__ import annotations

import contextlib
import hashlib
import os
import re
from collections.abc import Callable
from pathlib import Path

import platformdirs

MOST_BYTES = 256 * 2**20
_SHELVES = 32  # subfolders with equal shares of the space, so that a write lists only one
_BLOCK = 4096  # the least that a file takes on most disks
_ENTRY = re.compile(r"[0-9a-f]{64}\.(code|[0-9a-f]{16}\.partial)")  # nothing else is ever deleted


def folder() -> Path | None:
    setting = os.environ.get("UNDERTOW_CACHE", "")
    if setting.lower() == "off":
        return None
    return Path(os.path.expanduser(setting) or platformdirs.user_cache_dir("undertow"))


def fetch(recipe: bytes, build: Callable[[], bytes]) -> bytes:
    """The result of `build`, which has to depend on nothing but `recipe`."""
    if (code := find(recipe)) is None:
        keep(recipe, code := build())
    return code


def find(recipe: bytes) -> bytes | None:
    with contextlib.suppress(OSError):
        return _read(*place) if (place := _place(recipe)) else None
    return None


def keep(recipe: bytes, contents: bytes) -> None:
    if place := _place(recipe):
        with contextlib.suppress(OSError):
            _write(place[0], _checksum(place[1], contents) + contents)
            _trim(place[0].parent)


def _place(recipe: bytes) -> tuple[Path, bytes] | None:
    root, key = folder(), hashlib.sha256(recipe).digest()
    return (root / f"{key[0] % _SHELVES:02}" / f"{key.hex()}.code", key) if root else None


def _checksum(key: bytes, code: bytes) -> bytes:
    return hashlib.sha256(key + code).digest()


def _read(path: Path, key: bytes) -> bytes | None:
    with path.open("rb") as file:
        if os.fstat(file.fileno()).st_uid != os.geteuid():
            return None  # never run what another user left in a shared folder
        checksum, code = file.read(len(key)), file.read()
    if checksum != _checksum(key, code):
        return None
    with contextlib.suppress(OSError):
        os.utime(path)  # entries that have gone unused the longest are dropped first
    return code


def _write(path: Path, contents: bytes) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    partial = path.with_suffix(f".{os.urandom(8).hex()}.partial")
    try:
        with open(os.open(partial, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "wb") as file:
            file.write(contents)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _trim(shelf: Path) -> None:
    entries = []
    for entry in list(os.scandir(shelf)):
        if _ENTRY.fullmatch(entry.name):
            with contextlib.suppress(FileNotFoundError):  # another process was quicker
                status = entry.stat()
                entries.append((status.st_mtime_ns, max(status.st_size, _BLOCK), entry.path))
    room = MOST_BYTES // _SHELVES
    for _, size, path in sorted(entries, reverse=True):
        if size <= room:
            room -= size
        else:
            Path(path).unlink(missing_ok=True)
