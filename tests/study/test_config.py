import re
import subprocess
import sys

import pytest

from jaxqr import JaxqrError
from jaxqr.study import config
from jaxqr.study.configured import plan

PAPER = config.find("paper").read_text()


def edited(tmp_path, *changes):
    text = PAPER
    for old, new in changes:
        assert old in text
        text = text.replace(old, new, 1)
    (tmp_path / "study.toml").write_text(text)
    return tmp_path / "study.toml"


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("replicates", "replicats", "unknown key 'replicats' (did you mean 'replicates'?)"),
        ("correlation", "corelation", "unknown key 'design.corelation'"),
        ("aided", "aidded", "unknown key 'estimators[2].aidded'"),
        ("df = 2", "dof = 2", "unknown key 'design.errors[2].dof'"),
        (", df = 2", "", "needs its 'df'"),
        ('"normal"', '"gauss"', "'design.errors[1]"),
        ('"normal"', '{ law = "normal", df = 3 }', "'df' belongs to the law 't'"),
        ('"normal"', '{ law = "t", df = 2.0 }', "'t2' is given twice"),
        ("replicates = 500", "replicates = 0", "'replicates' is 0"),
        ("replicates = 500", "replicates = true", "'replicates' is True"),
        ("replicates = 500", 'replicates = "500"', "'replicates' is '500'"),
        ("seed = 0", "seed = -1", "'seed' is -1"),
        ("0.95", "95", "'confidence' is 95"),
        ("[1.0, 2.0]", "[1.0, nan]", "'design.slopes[2]' is nan"),
        ("0.6", "1.0", "'design.correlation' is 1.0"),
        ("2.0]\ncorrelation = 0.6", "2.0, 3.0]\ncorrelation = -0.6", "'correlation' must give"),
        ("correlation = 0.6", "covariance = [[1, 2], [2, 1]]", "positive definite"),
        ("correlation = 0.6", "covariance = [[1, 0.5], [0, 1]]", "symmetric"),
        ("correlation = 0.6", "covariance = [[1]]", "'covariance' must be 2 × 2"),
        ("n = [30,", "covariance = [[1, 0], [0, 1]]\nn = [30,", "not both"),
        ("[30, 60, 100]", "[3]", "n = 3 is too few rows"),
        ("[30, 60, 100]", "[30, 30]", "30 is given twice"),
        ("[30, 60, 100]", "[]", "'design.n'"),
        ("N = 5000", "N = 50", "'outside.N' must be 100 or more"),
        (
            "[outside]\nN = 5000\nincludes_sample = true\nhold_fixed = false",
            "",
            "needs an [outside]",
        ),
        ("K = 19", "tau = 0.5", "the method 'cqr' takes no 'tau'"),
        ("K = 19", "K = 0", "'estimators[1].K"),
        ('"auto"', "-1", "'estimators[1].bandwidth' is -1"),
        ('"percentile"', '"bca"', "'estimators[2].intervals[1]' is 'bca'"),
        ('"cqrel"', '"cqr"', "two estimators are called 'cqr'"),
        ("seed = 0", 'baseline = "ols"', "'baseline' is 'ols'"),
        ("replicates = 500", "replicates = 1000000000000", "less than or equal to 1000000"),
        ("draws = 200", "draws = 1000000000", "'bootstrap.draws' is 1000000000"),
        ("N = 5000", "N = 10000000000", "past the limit of 50,000,000"),
    ],
)
def test_a_wrong_key_or_value_is_refused_by_name(tmp_path, old, new, message):
    with pytest.raises(JaxqrError, match=re.escape(message)):
        config.read(edited(tmp_path, (old, new)))


def test_results_too_large_to_keep_are_refused(tmp_path):
    path = edited(tmp_path, ("N = 5000", "N = [1000, 5000]"))
    with pytest.raises(JaxqrError, match=r"cells × replicates.*past the limit"):
        config.read(path, replicates=1_000_000)


def test_replicates_too_large_for_this_machine_are_refused(tmp_path, monkeypatch):
    large = config.read(edited(tmp_path, ("N = 5000", "N = 16000000")))
    monkeypatch.setattr("jaxqr.study.limits.memory", lambda: 2**30)
    monkeypatch.setattr("jax.default_backend", lambda: "cpu")
    with pytest.raises(JaxqrError, match=r"past the limit of 0\.5 GiB"):
        plan(large)


def test_a_study_past_the_limits_is_refused_before_jax_is_loaded():
    code = (
        "import sys; from jaxqr.cli import run\n"
        "try: run(['simulate', 'paper', '--bootstrap', '1000000000'])\n"
        "finally: print('jax' in sys.modules)"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "False\n")
    assert "'bootstrap.draws' is 1000000000" in done.stderr


def test_shipped_configs_are_found_from_any_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "paper").mkdir()
    assert config.read(config.find("paper")).replicates == 500
    with pytest.raises(JaxqrError, match="efficiency, missing, paper, paper_as_published"):
        config.find("papr")


def test_the_published_study_differs_in_exact_fits_and_a_fixed_outside_estimate():
    ours, published = (config.read(config.find(name)) for name in ("paper", "paper_as_published"))
    assert [each.smoothing for each in ours.singles + published.singles] == [
        *["auto"] * 2,
        *["exact"] * 2,
    ]
    assert (ours.outside.hold_fixed, published.outside.hold_fixed) == (False, True)
    same = {"estimators": {"__all__": {"bandwidth"}}, "outside": {"hold_fixed"}}
    assert ours.model_dump(exclude=same) == published.model_dump(exclude=same)


def test_the_papers_six_cells_share_one_program():
    (program,) = plan(config.read(config.find("paper"))).programs
    assert program.cells == [0, 1, 2, 3, 4, 5]


def test_grids_multiply_and_only_very_different_sizes_get_their_own_program(tmp_path):
    changes = ("[30, 60, 100]", "[30, 1000, 100, 400]"), ("K = 19", "K = [5, 9]")
    study = plan(config.read(edited(tmp_path, *changes, ("N = 5000", "N = [2000, 5000]"))))
    assert study.layout.estimators == ["cqr_K5", "cqr_K9", "cqrel"]
    assert len(study.layout.cells) == 16
    sizes = [{study.layout.cells[cell]["n"] for cell in each.cells} for each in study.programs]
    assert sizes == [{30, 100}, {400, 1000}]
