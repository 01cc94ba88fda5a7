"""Deleting the history, who can read the files, and a flood of logins. No model runs."""

import os
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from app_support import PASSWORD, in_process, refusal, small_repository
from servinglab.apps.three_tier.api import Database, history, service
from support import eventually

REPLY = {"model": "m", "version": "1", "served_by": "triton", "answer": "a", "probability": 0.5}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    return small_repository(tmp_path_factory.mktemp("models"))


@pytest.fixture
def api(repository, tmp_path, monkeypatch):
    with in_process(repository, tmp_path / "app.sqlite", monkeypatch) as client:
        token = client.service.accounts.log_in("one", PASSWORD)
        client.headers["Authorization"] = f"Bearer {token}"
        yield client


def write(api, name, *texts):
    for text in texts:
        history.record(api.service.database, name, text, REPLY)
    return [row["id"] for row in history.latest(api.service.database, name, 999, history.NEWEST)]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir())


def test_deleted_text_is_in_none_of_the_files(api, tmp_path):
    for number in range(150):  # Of many lengths, so that rows move between pages and overflow.
        write(api, "one", f"환자-{number}. " * (1 + number % 7 * 90))
        write(api, "two", f"kept-{number}")
    assert "환자-149.".encode() in on_disk(tmp_path)
    assert api.delete(f"/history/{write(api, 'one')[0]}").status_code == 204
    assert "환자-149.".encode() not in on_disk(tmp_path)
    assert len(write(api, "one")) == 149
    assert api.delete("/history").status_code == 204
    assert "환자".encode() not in on_disk(tmp_path)
    assert (len(write(api, "one")), len(write(api, "two"))) == (0, 150)


def test_rows_of_an_earlier_release_stay_in_order_and_are_erased_too(tmp_path):
    Database(tmp_path / "old").close()
    with closing(sqlite3.connect(tmp_path / "old")) as old, old:
        old.execute("PRAGMA secure_delete = OFF")
        rows = [(f"secret {number} " * 9,) for number in range(300)]
        old.executemany("INSERT INTO history VALUES (NULL, 'a', '', ?, '', '', '', '', 0)", rows)
    database = Database(tmp_path / "old")
    history.record(database, "a", "new", REPLY)
    newest = history.latest(database, "a", 2, history.NEWEST)
    assert [row["input"] for row in newest] == ["new", rows[-1][0]]
    history.delete(database, "a")
    assert b"secret" not in on_disk(tmp_path)


def test_a_reader_in_the_way_is_reported_and_the_next_deletion_erases(api, tmp_path):
    write(api, "one", "secret")
    with api.service.database.transaction() as sql:
        sql.execute("PRAGMA busy_timeout = 10")
    with closing(sqlite3.connect(tmp_path / "app.sqlite")) as backup:
        backup.executescript("BEGIN; SELECT * FROM history;")
        assert refusal(api.delete("/history")) == (503, "not_erased")
    assert api.delete("/history").status_code == 204
    assert b"secret" not in on_disk(tmp_path)


def test_nobody_reads_or_deletes_anothers_entries(api):
    [theirs] = write(api, "two", "theirs")
    assert api.get(f"/history?before={theirs + 1}").json() == []
    assert refusal(api.delete(f"/history/{theirs}")) == (404, "unknown_entry")
    del api.headers["Authorization"]
    for route in ("/history", f"/history/{theirs}"):
        assert refusal(api.delete(route)) == (401, "not_logged_in")
    assert write(api, "two") == [theirs]


def test_a_mistaken_or_repeated_deletion_takes_nothing_else(api):
    [first] = write(api, "one", "first")
    api.delete(f"/history/{first}")
    [second] = write(api, "one", "second")
    assert refusal(api.delete(f"/history/{first}")) == (404, "unknown_entry")
    for route in ("/history/", "/history/0", "/history/None", f"/history?id={first}"):
        assert refusal(api.delete(route)) == (400, "bad_request")
    assert write(api, "one") == [second]


def test_a_restored_database_becomes_private(tmp_path):
    Database(tmp_path / "app.sqlite").close()
    (tmp_path / "app.sqlite").chmod(0o644)
    with closing(Database(tmp_path / "app.sqlite")) as database:
        history.record(database, "a", "text", REPLY)
        assert [path.stat().st_mode & 0o777 for path in tmp_path.iterdir()] == [0o600] * 3


def test_an_upload_on_disk_has_no_name_and_only_its_owner_can_read_it(api, monkeypatch):
    seen = []

    async def look(_model, _version, file, _watch, preview):
        seen.append(os.fstat(file.fileno()))
        return REPLY

    monkeypatch.setattr(api.service, "picture", look)
    api.post("/classify/picture", files={"file": bytes(3_000_000)}).raise_for_status()
    assert (seen[0].st_nlink, seen[0].st_mode & 0o077) == (0, 0)


def test_logins_past_the_limit_are_refused_at_once_and_sessions_go_on(api, monkeypatch):
    released, real = threading.Event(), api.service.accounts.log_in

    def held(name, password):
        released.wait(60)
        return real(name, password)

    def log_in():
        return api.post("/login", json={"name": "two", "password": "wrong"})

    monkeypatch.setattr(api.service.accounts, "log_in", held)
    with ThreadPoolExecutor(service.MOST_LOGINS + 8) as pool:
        flood = [pool.submit(log_in) for _each in range(service.MOST_LOGINS + 8)]
        try:
            assert eventually(lambda: sum(each.done() for each in flood) == 8, 30)
            assert {refusal(each.result()) for each in flood if each.done()} == {(503, "busy")}
            assert api.get("/history").status_code == 200
        finally:
            released.set()
    assert api.post("/login", json={"name": "one", "password": PASSWORD}).status_code == 200
