import io
from typing import NamedTuple

import pandas as pd
import pytest

import jaxqr
from jaxqr import cli


class Ran(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pd.read_csv(io.StringIO(self.out))

    @property
    def error(self):
        assert (self.status, self.out) == (1, "")
        return self.err.partition("error: ")[2]


@pytest.fixture
def engel():
    return jaxqr.datasets.engel()


@pytest.fixture
def fit(tmp_path, capsys):
    """Run `jaxqr fit` on a path, or on a frame, text or bytes saved as a CSV file."""

    def fit(data, *options, formula="foodexp ~ income", aux=None, form="csv"):
        if isinstance(data, pd.DataFrame):
            data = data.to_csv(index=False, lineterminator="\n")
        if isinstance(data, str | bytes):
            path = tmp_path / "data [1].csv"
            path.write_bytes(data.encode() if isinstance(data, str) else data)
            data = path
        if aux is not None:
            (tmp_path / "known.toml").write_text(aux, encoding="utf-8")
            options += ("--aux", tmp_path / "known.toml")
        with pytest.raises(SystemExit) as ended:
            cli.run(["fit", str(data), formula, "--format", form, *map(str, options)])
        return Ran(ended.value.code, *capsys.readouterr())

    return fit
