import pytest

from sandbox.system.paths import write_atomically


def test_an_atomic_write_replaces_the_file_with_a_private_one(tmp_path):
    path = tmp_path / "file"
    path.write_bytes(b"old")
    with path.open("rb") as reader:
        write_atomically(path, b"new")
        assert reader.read() == b"old"
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o600)
    assert list(tmp_path.iterdir()) == [path]


def test_a_failed_atomic_write_leaves_no_draft(tmp_path):
    (folder := tmp_path / "folder").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(folder, b"new")
    assert list(tmp_path.iterdir()) == [folder]
