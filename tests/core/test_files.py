"""Files and folders appear whole or not at all."""

import os
import stat
import threading
from pathlib import Path

import pytest
from command_line import contents

from vknorm._core.files import creating_folder, replacing


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("old").write_text("old")


@pytest.mark.posix
def test_a_file_changes_at_the_end_and_keeps_its_links_and_permissions():
    Path("old").chmod(0o600)
    Path("link").symlink_to("old")
    with replacing(Path("link")) as file:
        file.write(b"new")
        file.flush()
        assert Path("old").read_text() == "old"
    assert contents() == {"old": b"new", "link": b"new"}
    assert Path("link").is_symlink()
    assert stat.S_IMODE(Path("old").stat().st_mode) == 0o600


def test_a_file_is_replaced_although_a_reader_has_it_for_a_moment():
    reader = Path("old").open()  # noqa: SIM115
    with replacing(Path("old")) as file:
        file.write(b"new")
        (closing := threading.Timer(0.1, reader.close)).start()
    closing.join()
    assert contents() == {"old": b"new"}


@pytest.mark.posix
def test_the_longest_name():
    with replacing(Path("n" * 255)) as file:
        file.write(b"new")
    assert contents() == {"old": b"old", "n" * 255: b"new"}


def test_a_protected_file_stays(monkeypatch):
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write any file
    with pytest.raises(PermissionError) as caught, replacing(Path("old")):
        pass
    assert str(caught.value) == "[Errno 13] Permission denied: 'old'"
    assert contents() == {"old": b"old"}


def test_a_folder_appears_with_its_parents_at_the_end():
    with creating_folder(Path("a/b")) as draft:
        (draft / "file").write_text("new")
        assert not Path("a").exists()
    assert contents() == {"old": b"old", "a": False, "a/b": False, "a/b/file": b"new"}


@pytest.mark.parametrize(
    ("writing", "name"), [(replacing, "old"), (replacing, "new"), (creating_folder, "a/b")]
)
def test_an_interruption_leaves_nothing(writing, name):
    with pytest.raises(KeyboardInterrupt), writing(Path(name)):
        raise KeyboardInterrupt
    assert contents() == {"old": b"old"}


@pytest.mark.posix(linux=True)
@pytest.mark.parametrize("form", ["/dev/fd/{}", "/proc/self/fd/{}", "link"])
def test_a_file_that_was_given_open_is_written_where_it_stands(tmp_path, form):
    (tmp_path / "log").write_bytes(b"old ")
    with (tmp_path / "log").open("a+b") as log:
        (tmp_path / "link").symlink_to(f"/dev/fd/{log.fileno()}")
        with replacing(tmp_path / form.format(log.fileno())) as file:
            file.write(b"new")
        log.seek(0)
        assert log.read() == (tmp_path / "log").read_bytes() == b"old new"
