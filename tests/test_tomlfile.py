from typing import Literal

import pytest
from pydantic import Field

from jaxqr import JaxqrError, tomlfile


class Law(tomlfile.Table):
    scale: float = Field(gt=0)


class Settings(tomlfile.Table):
    replicates: int
    bandwidth: float | Literal["auto"] = "auto"
    laws: list[Law] = Field(default_factory=list)


@pytest.fixture
def load(tmp_path):
    def load(content):
        (tmp_path / "a.toml").write_bytes(content)
        return tomlfile.validate(
            tomlfile.read(tmp_path / "a.toml"), Settings, str(tmp_path / "a.toml")
        )

    return load


def test_reads_a_file_saved_by_notepad(load):
    settings = load(b"\xef\xbb\xbfreplicates = 3\r\n[[laws]]\r\nscale = 2\r\n")
    assert settings == Settings(replicates=3, laws=[Law(scale=2.0)])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"replicats = 3", r"a.toml: unknown key 'replicats' \(did you mean 'replicates'\?\)"),
        (b"", "the key 'replicates' is missing"),
        (b"replicates = true", "'replicates' is True: should be a valid integer"),
        (b"replicates = 1\nbandwidth = 'wide'", "'bandwidth' is 'wide'.*'auto'"),
        (b"replicates = 1\nbandwidth = nan", "'bandwidth' is nan: should be a finite number"),
        (b"replicates = 1\nlaws = [{scale = 1}, {scale = 0}]", r"'laws\[2\].scale' is 0"),
        (b"replicates = 1\nlaws = [{scal = 1}]", r"'laws\[1\].scal' \(did you mean 'scale'"),
        (b"replicates = 1\nlaws = [1]", r"'laws\[1\]' should be a table"),
        (b"replicates = = 1", "not valid TOML.*line 1"),
        ("# 收入".encode("gbk"), "save it as UTF-8"),
        pytest.param(b"#" * 2**21, "over 1 MiB", id="large"),
    ],
)
def test_names_what_is_wrong(load, content, message):
    with pytest.raises(JaxqrError, match=message):
        load(content)


def test_names_a_missing_file(tmp_path):
    with pytest.raises(JaxqrError, match=r"cannot read .*none.toml: No such file"):
        tomlfile.read(tmp_path / "none.toml")
