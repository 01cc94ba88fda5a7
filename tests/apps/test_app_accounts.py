"""Users, sessions and the stored history."""

import shutil
import sqlite3
import subprocess
import sys
import unicodedata
from contextlib import closing

import pytest

from servinglab.apps.three_tier.api import Accounts, Database, accounts, history
from servinglab.apps.three_tier.api.failure import Failure
from servinglab.paths import PACKAGE

PASSWORD = "긴 비밀번호 하나 '; --"


@pytest.fixture
def users(tmp_path):
    users = Accounts(Database(tmp_path / "app.sqlite"))
    users.set_password("학생", PASSWORD)
    return users


def code_of(function, *arguments):
    with pytest.raises(Failure) as raised:
        function(*arguments)
    return raised.value.code


def test_a_new_database_has_no_user(tmp_path):
    with Database(tmp_path / "app.sqlite").transaction() as sql:
        assert sql.execute("SELECT * FROM users").fetchall() == []


def test_neither_password_nor_token_is_stored(users, tmp_path):
    token = users.log_in("학생", PASSWORD)
    stored = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert b"$argon2id$" in stored
    assert PASSWORD.encode() not in stored and token.encode() not in stored
    assert {path.stat().st_mode & 0o077 for path in tmp_path.iterdir()} == {0}


def test_hangul_in_pieces_is_the_same_user(users):
    token = users.log_in(*(unicodedata.normalize("NFD", text) for text in ("학생 ", PASSWORD)))
    assert users.name_of(token) == "학생"


def test_a_session_ends_by_logout_by_a_new_password_and_by_age(users, monkeypatch):
    first, second = (users.log_in("학생", PASSWORD) for _each in range(2))
    users.log_out(first)
    assert (code_of(users.name_of, first), users.name_of(second)) == ("not_logged_in", "학생")
    users.set_password("학생", "another one")
    assert code_of(users.name_of, second) == "not_logged_in"
    monkeypatch.setattr(accounts, "SESSION_SECONDS", -1)
    assert code_of(users.name_of, users.log_in("학생", "another one")) == "not_logged_in"


def test_guessing_is_stopped_for_a_while(users, monkeypatch):
    assert code_of(users.log_in, "' OR 1=1 --", PASSWORD) == "wrong_password"
    assert {code_of(users.log_in, "학생", str(guess)) for guess in range(5)} == {"wrong_password"}
    assert code_of(users.log_in, "학생", PASSWORD) == "too_many_logins"
    monkeypatch.setattr(accounts, "FAILURE_SECONDS", 0)
    assert users.log_in("학생", PASSWORD)


@pytest.mark.parametrize(
    ("name", "password"), [("", "long enough"), ("a\n b", "long enough"), ("a", "short")]
)
def test_a_poor_name_or_password_is_refused(users, name, password):
    with pytest.raises(ValueError, match="characters"):
        users.set_password(name, password)


@pytest.mark.parametrize("made", ["CREATE TABLE theirs (a)", "PRAGMA user_version = 2", None])
def test_a_file_that_is_not_ours_is_left_alone(made, tmp_path):
    path = tmp_path / "other"
    if made:
        with closing(sqlite3.connect(path)) as other:
            other.execute(made)
    else:
        path.write_text("Notes, and not a database.")
    before = path.read_bytes()
    with pytest.raises(ValueError, match="Cannot use"):
        Database(path)
    assert path.read_bytes() == before


def test_format_1_opens(tmp_path):
    with closing(sqlite3.connect(tmp_path / "old")) as old:
        old.executescript("""
            CREATE TABLE history (id INTEGER PRIMARY KEY, name, at, input, model, version,
                                  served_by, answer, probability);
            INSERT INTO history VALUES (1, 'a', '2026-01-01T00:00:00+00:00', '커피.jpg', 'resnet',
                                        '2', 'triton', 'espresso', 0.5);
            PRAGMA user_version = 1;
        """)
    [row] = history.latest(Database(tmp_path / "old"), "a", 10, history.NEWEST)
    assert (row["input"], row["answer"], row["probability"]) == ("커피.jpg", "espresso", 0.5)


def test_a_copy_adds_a_user_without_the_workbook(tmp_path):
    shutil.copytree(PACKAGE / "apps/three_tier", tmp_path / "three_tier")
    command = [sys.executable, "-E", "-m", "three_tier.api", "학생"]
    subprocess.run(command, input=f"{PASSWORD}\r\n".encode(), cwd=tmp_path, check=True)
    assert Accounts(Database(tmp_path / "app.sqlite")).log_in("학생", PASSWORD)
