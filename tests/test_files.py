"""What fits and studies write replaces a file whole, and leaves it as private as it was."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest

from jaxqr.report.files import atomically

pytestmark = pytest.mark.skipif(os.name != "posix", reason="modes, links and pipes")


def write(path, text):
    with atomically(path) as file:
        file.write(text)


def mode(path):
    return stat.S_IMODE(path.stat().st_mode)


@pytest.mark.parametrize("wanted", [0o600, 0o640, 0o666])
def test_a_file_keeps_its_mode_and_is_private_meanwhile(tmp_path, wanted):
    write(path := tmp_path / "table", "old")
    (tmp_path / "usual").touch()
    assert mode(path) == mode(tmp_path / "usual")
    path.chmod(wanted)
    with atomically(path) as file:
        file.write("new")
        assert [mode(each) for each in tmp_path.glob(".*")] == [0o600]
    assert (path.read_text(), mode(path)) == ("new", wanted)


def test_links_are_written_through_even_if_they_dangle(tmp_path):
    (tmp_path / "latest").symlink_to("second")
    (tmp_path / "second").symlink_to("runs/table")
    for text in ("old", "new"):
        write(tmp_path / "latest", text)
        assert (tmp_path / "runs" / "table").read_text() == text
    assert (tmp_path / "latest").is_symlink()
    assert (tmp_path / "second").is_symlink()


def test_a_pipe_stays_a_pipe(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    with ThreadPoolExecutor(1) as pool:
        read = pool.submit(pipe.read_text)
        write(pipe, "text")
        assert read.result() == "text"
    assert pipe.is_fifo()


def test_a_failure_leaves_the_old_file_alone(tmp_path):
    write(path := tmp_path / "table", "old")
    with pytest.raises(TypeError):
        write(path, b"no text")
    assert [each.read_text() for each in tmp_path.iterdir()] == ["old"]
