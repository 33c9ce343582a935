"""Bringing a folder of published files up to date. The head is written last, so it never names what is not there."""

import shutil
from collections.abc import Iterator
from pathlib import Path

from becalm.ledger import files, keyfile, layout, rehashing, signing
from becalm.ledger.keyfile import Key
from becalm.ledger.layout import CHECKPOINT, KEYS, tile_path
from becalm.ledger.notes import Head
from becalm.ledger.stored import Stored
from becalm.ledger.tree import WIDTH, Edge, leaf_hash, width_of
from becalm.model.errors import BadInput, NotVerified
from becalm.store.database import Store
from becalm.store.engines.sqlite import SQLite


def publish(store: Store, key: Key | None, folder: Path) -> tuple[Head, int]:
    """Returns the head that is published, and how many entries the folder had before."""
    _check_place(store, folder)
    with store.read() as tx:
        Stored(tx)  # Without a ledger, leave no empty folder behind.
    with files.locked(folder):
        try:
            return _publish(store, key, folder)
        except NotVerified as error:
            raise NotVerified(f"Nothing was published. {error}", error.entry) from None


def _publish(store: Store, key: Key | None, folder: Path) -> tuple[Head, int]:
    old = layout.read_head(folder / CHECKPOINT)
    earlier, had = ({str(folder / CHECKPOINT): old}, old.size) if old else ({}, 0)
    signing.catch_up(store, key, earlier)
    with store.read() as tx:
        stored, first = Stored(tx), had // WIDTH
        signing.checked_edge(stored, key, earlier)
        # A whole pass before any writing, because caches keep a tile for ever.
        rehashing.check(([row.body for row in rows] for rows in stored.bundles(first)), stored.tile, stored.head, first)
        folders = {folder}
        for name, data in _new_files(stored, had):
            files.write(folder / name, data)
            folders.update(folder / parent for parent in Path(name).parents)
    if old is None or old.size < stored.head.size:
        for each in folders:
            files.sync(each)
        files.write(folder / CHECKPOINT, stored.head.note)
        files.sync(folder)
        _drop_outgrown(folder, had, stored.head.size)
    return stored.head, had


def _check_place(store: Store, folder: Path) -> None:
    private = [keyfile.place(store), *([store.dialect.path] if isinstance(store.dialect, SQLite) else [])]
    with files.explained("write", folder):
        inside = [path for path in private if path.resolve().is_relative_to(folder.resolve())]
    if inside:
        raise BadInput(f"{folder} holds {inside[0]}, which must stay private. Publish to a folder of its own.")


def _new_files(stored: Stored, had: int) -> Iterator[tuple[str, bytes]]:
    if had == stored.head.size:
        return
    edge = Edge(had - had % WIDTH, stored.tile)
    for number, rows in enumerate(stored.bundles(had // WIDTH), had // WIDTH):
        yield tile_path(None, number, len(rows)), layout.pack([row.body for row in rows])
        for tile in edge.extend(b"".join(leaf_hash(row.body) for row in rows)):
            yield tile_path(tile.level, tile.number, WIDTH), tile.hashes
    for tile in edge.unfinished():
        if tile.width != width_of(tile.level, tile.number, had):
            yield tile_path(tile.level, tile.number, tile.width), tile.hashes
    yield KEYS, stored.keyring.file()


def _drop_outgrown(folder: Path, had: int, size: int) -> None:
    """Delete the partial tiles of the earlier head where the full tile now exists."""
    for level in (None, *range(8)):
        number = had // WIDTH ** ((level or 0) + 1)
        if width_of(level or 0, number, size) == WIDTH:
            shutil.rmtree(folder / f"{tile_path(level, number, WIDTH)}.p", ignore_errors=True)
