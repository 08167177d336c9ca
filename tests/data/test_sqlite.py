import os
import random
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing

import pytest
from node_rows import files_holding

from kinhash.data.sqlite import Database, Format, StorageError

TABLES = "CREATE TABLE spent (user TEXT PRIMARY KEY, amount REAL, tag BLOB)"
FIRST = Format(TABLES, "go back")


def add_notes(db):
    db.execute("CREATE TABLE notes (text TEXT)")
    db.execute("INSERT INTO notes SELECT user FROM spent")


SECOND = Format(f"{TABLES}; CREATE TABLE notes (text TEXT)", "go back", (add_notes,))


def made(path, layout, users=3):
    database = Database(path, layout)
    assert database.create()
    with database.transaction(write=True) as db:
        rows = [(f"u{at}", at / 2, bytes([at]) * 40) for at in range(users)]
        db.executemany("INSERT INTO spent VALUES (?, ?, ?)", rows)
    return database


def test_a_file_is_private_and_never_made_twice(tmp_path):
    made(path := tmp_path / "db", SECOND)
    assert path.stat().st_mode & 0o777 == 0o600
    assert not Database(path, SECOND).create()
    assert Database(path, SECOND).value("SELECT count(*) FROM spent") == 3
    assert Database(path, SECOND).value("PRAGMA fullfsync") == 1


@pytest.mark.parametrize("in_use", [True, False])
@pytest.mark.parametrize("loss", [os.unlink, lambda path: os.truncate(path, 0)])
def test_a_missing_or_emptied_file_is_not_a_new_one(tmp_path, loss, in_use):
    database = made(path := tmp_path / "db", FIRST)
    loss(path)
    database = database if in_use else Database(path, FIRST)
    with pytest.raises(StorageError, match=r"db.*go back"), database.transaction(write=True):
        pass


def test_a_file_that_was_put_in_its_place_is_followed(tmp_path):
    database = made(tmp_path / "db", SECOND)
    made(tmp_path / "backup", SECOND, users=1).close()
    (tmp_path / "backup").replace(tmp_path / "db")
    assert database.value("SELECT count(*) FROM spent") == 1


def test_an_old_file_is_migrated_once_and_then_refused_by_the_old_format(tmp_path):
    made(path := tmp_path / "db", FIRST)
    for _ in range(2):
        assert Database(path, SECOND).value("SELECT count(*) FROM notes") == 3
    with pytest.raises(StorageError, match=r"version 2.*upgrade"):
        Database(path, FIRST).value("SELECT 1")


def test_a_migration_that_fails_leaves_the_old_file(tmp_path):
    made(path := tmp_path / "db", FIRST)
    with pytest.raises(ZeroDivisionError):
        Database(path, Format("", "", (add_notes, lambda db: 1 / 0))).value("SELECT 1")
    assert Database(path, SECOND).value("SELECT count(*) FROM notes") == 3


def test_the_checksum_follows_every_kind_of_change_but_a_strangers(tmp_path):
    database = made(path := tmp_path / "db", SECOND)
    database.rows("REPLACE INTO spent VALUES ('u1', 7, NULL)")
    database.rows("INSERT INTO spent VALUES ('u2', 1, 1) ON CONFLICT DO UPDATE SET amount = '3'")
    database.rows("INSERT INTO spent VALUES (5, ?, -0.0)", float("nan"))
    database.rows("DELETE FROM spent WHERE user = 'u0'")
    database.rows("INSERT INTO notes VALUES ('Zoë')")
    database.rows("DELETE FROM notes")
    with pytest.raises(sqlite3.IntegrityError), database.transaction(write=True):
        database.rows("INSERT INTO spent VALUES ('new', 1, 1), ('u1', 1, 1)")
    database.rewrite()
    assert Database(path, SECOND).value("SELECT sum(amount) FROM spent") == 10
    with closing(sqlite3.connect(path)) as db, db:
        db.execute("DELETE FROM spent WHERE user = 'u1'")
    with pytest.raises(StorageError, match="checksum"):
        Database(path, SECOND).value("SELECT 1")


def test_a_flipped_bit_changes_no_answer_in_silence(tmp_path):
    database = made(path := tmp_path / "db", SECOND, users=150)
    query = "SELECT * FROM spent ORDER BY user"
    clean, chance, refused = database.rows(query), random.Random(0), 0
    database.close()
    whole = path.read_bytes()
    used = [at for at, byte in enumerate(whole) if byte]
    for at in [*range(110), *chance.sample(used, 300)]:
        path.write_bytes(
            whole[:at] + bytes([whole[at] ^ 1 << chance.randrange(8)]) + whole[at + 1 :]
        )
        with closing(Database(path, SECOND)) as damaged:
            try:
                assert damaged.rows(query) == clean
            except StorageError as error:
                refused += str(path) in str(error) and "go back" in str(error)
    assert refused > 300


def test_rewriting_touches_no_other_folder(tmp_path):
    (elsewhere := tmp_path / "temporary").mkdir()
    made(path := tmp_path / "db", FIRST).rows("UPDATE spent SET tag = zeroblob(4000000)")
    os.utime(elsewhere, (0, 0))
    script = """
import pathlib, sys
from kinhash.data.sqlite import Database, Format
Database(pathlib.Path(sys.argv[1]), Format("", "")).rewrite()
"""
    environment = os.environ | {"SQLITE_TMPDIR": str(elsewhere)}
    subprocess.run([sys.executable, "-c", script, path], env=environment, check=True)
    assert elsewhere.stat().st_mtime == 0


def test_the_log_begins_when_no_other_writes_and_a_rewrite_waits_to_empty_it(tmp_path):
    database, other = made(path := tmp_path / "db", SECOND), Database(path, SECOND)
    with other.transaction(write=True):
        assert not database.write_ahead()
    assert database.write_ahead()
    with ThreadPoolExecutor(1) as pool:
        with other.transaction():
            other.rows("SELECT * FROM spent")
            database.rows("DELETE FROM spent WHERE user = 'u2'")
            assert not database.checkpoint()
            rewriting = pool.submit(database.rewrite)
            assert wait([rewriting], 0.1).not_done
        rewriting.result()
    assert not files_holding(tmp_path, "\x02" * 40)
