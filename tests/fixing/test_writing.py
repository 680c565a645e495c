import errno
import os
import stat

import pytest

from gpulint.edits.writing import write
from gpulint.errors import UserError


@pytest.fixture
def file(tmp_path):
    path = tmp_path / "model.py"
    path.write_bytes(b"old")
    return path


def replace(path):
    write(str(path), b"new", expected=b"old")


def test_mode_is_kept_and_the_time_is_new(file):
    file.chmod(0o751)
    os.utime(file, (0, 0))
    replace(file)
    assert (file.read_bytes(), stat.S_IMODE(file.stat().st_mode)) == (b"new", 0o751)
    assert file.stat().st_mtime > 0
    assert list(file.parent.iterdir()) == [file]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_owner_is_kept(file):
    os.chown(file, 1234, 5678)
    replace(file)
    assert (file.stat().st_uid, file.stat().st_gid) == (1234, 5678)


def test_a_symlink_stays_one(file):
    link = file.with_name("link.py")
    link.symlink_to(file.name)
    replace(link)
    assert link.is_symlink()
    assert file.read_bytes() == b"new"


def test_the_longest_name(file):
    longest = file.rename(file.with_name("n" * 252 + ".py"))
    replace(longest)
    assert longest.read_bytes() == b"new"


def test_a_changed_file_is_left_alone(file):
    file.write_bytes(b"edited")
    with pytest.raises(UserError, match="changed since it was read"):
        replace(file)
    assert file.read_bytes() == b"edited"
    assert list(file.parent.iterdir()) == [file]


def test_a_deleted_file_is_not_brought_back(file):
    file.unlink()
    with pytest.raises(UserError, match="No such file"):
        replace(file)
    assert list(file.parent.iterdir()) == []


@pytest.mark.parametrize("step", ["fsync", "replace"])
@pytest.mark.parametrize(
    ("trouble", "raised"),
    [(OSError(errno.ENOSPC, "No space left on device"), UserError), (KeyboardInterrupt(), KeyboardInterrupt)],
)
def test_trouble_midway_loses_nothing_and_leaves_nothing(file, monkeypatch, step, trouble, raised):
    def fail(*_):
        raise trouble

    monkeypatch.setattr(os, step, fail)
    with pytest.raises(raised):
        replace(file)
    assert file.read_bytes() == b"old"
    assert list(file.parent.iterdir()) == [file]
