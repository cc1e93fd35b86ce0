"""Engel's data as people and programs save them: the clean file's numbers, or the cause."""

import re
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest

import jaxqr
from jaxqr.cli import columns
from jaxqr.cli.readers import files
from jaxqr.cli.readers.reading import Dialect
from jaxqr.runtime import limits

ENGEL = jaxqr.datasets.engel()
CLEAN = ENGEL.to_csv(index=False, lineterminator="\n")
HEADER, *ROWS = CLEAN.splitlines()
R_MEDIAN = [81.48225, 0.5601806]


def lines(*rows):
    return "\n".join(rows) + "\n"


def written(form, delimiter=";", marks=",."):
    """The file with numbers in a format, whose comma and point become the two `marks`."""
    swap = str.maketrans(",.", marks)
    table = ENGEL.map(lambda value: format(value, form).translate(swap))
    return table.to_csv(index=False, sep=delimiter)


@pytest.fixture
def read(tmp_path):
    def read(text, formula="y ~ x", **dialect):
        (tmp_path / "a.csv").write_text(text, encoding="utf-8")
        choose = partial(columns.wanted_by, formula, {}, [])
        return files.read(tmp_path / "a.csv", choose, Dialect(**dialect))

    return read


SAME = {
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bom and crlf": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 50).rstrip(),
    "title": lines("Engel's income and foodexp", "", "Belgium, 1857, in francs", HEADER, *ROWS),
    "padded title": lines("Households,", ",", HEADER, *ROWS),
    "sep line": "sep=;\n" + CLEAN.replace(",", ";"),
    "empty rows": lines("", HEADER, "", *ROWS[:9], "  ", ",", *ROWS[9:], ",", ""),
    "missing": lines(HEADER, "NA,1", "#N/A,2", *ROWS, "3,", "4, n/a"),
    "spaces": lines(" income , foodexp ", *(row.replace(",", " , ") for row in ROWS)),
    "inches": lines(f"{HEADER},note", *(row + ',"5" by 7"' for row in ROWS)),
    "only carriage returns": lines("Title", "", HEADER, *ROWS).replace("\n", "\r"),
    "quotes": ENGEL.to_csv(quoting=1),
    "other columns": ENGEL.assign(note='it\'s #1, "a"\nb', INCOME=0).to_csv(),
}


@pytest.mark.parametrize("name", SAME)
def test_gives_the_clean_fit(fit, name):
    np.testing.assert_allclose(fit(SAME[name]).table["estimate"], R_MEDIAN, rtol=1e-7)


AMBIGUOUS = {
    "decimal commas": (written(".9f", ";", ".,"), ["--decimal", ","]),
    "quoted decimal commas": (written(".9f", ",", ".,"), ["--decimal", ","]),
    "thousands commas": (written(",.9f", ","), ["--thousands", ","]),
    "thousands apostrophes": (written(",.9f", ";", "’."), ["--thousands", "'"]),
    "thousands points": (written(",.9f", ";", ".,"), ["--decimal", ",", "--thousands", "."]),
    "thousands spaces": (written(",.9f", ";", "\u202f,"), ["--decimal", ",", "--thousands", " "]),
    "gbk": (ENGEL.assign(地区="北").to_csv().encode("gbk"), ["--encoding", "gbk"]),
    "cp1252": (ENGEL.assign(city="Liège €").to_csv().encode("cp1252"), ["--encoding", "cp1252"]),
    "utf-16": (CLEAN.replace(",", "\t").encode("utf-16"), ["--encoding", "utf-16"]),
    "utf-16 unmarked": (CLEAN.encode("utf-16-le"), ["--encoding", "utf-16-le"]),
    "spaces between cells": (CLEAN.replace(",", " "), ["--delimiter", " "]),
    "a dash": (CLEAN + "-,5\n", ["--missing", "-"]),
    "a source line": (CLEAN + "\nSource: Engel\n", ["--skip-rows", "238"]),
    "units": (lines(HEADER, "francs,francs", *ROWS), ["--skip-rows", "2"]),
    "totals": (lines(HEADER, *ROWS, "230881.17,146675.28"), ["--skip-rows", "237-238"]),
    "ditto marks": (
        lines(
            f"{HEADER},note", *(row + (',"' if i in (3, 9) else ",a") for i, row in enumerate(ROWS))
        ),
        ["--no-quotes"],
    ),
    "a title like a header": ("income, foodexp, 1857\n" + CLEAN, ["--header-row", "2"]),
}


@pytest.mark.parametrize("name", AMBIGUOUS)
def test_names_the_option_that_gives_the_clean_fit(fit, name):
    text, options = AMBIGUOUS[name]
    assert options[0] in fit(text).error
    np.testing.assert_allclose(fit(text, *options).table["estimate"], R_MEDIAN, rtol=1e-7)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines(HEADER, *ROWS, HEADER), "column 'foodexp' .* row 237.*header is repeated"),
        (lines("Title", HEADER, "", "abc,1", *ROWS), "column 'income' holds 'abc' in row 4"),
        (lines(HEADER, *ROWS, "Source: Engel"), "row 237 has fewer cells"),
        (lines("Title", "", HEADER, *ROWS[:3], "1,2,3", *ROWS), "row 7 has more cells"),
        (CLEAN.replace(".", ","), "row 2 has more cells.*numbers with commas"),
        (lines(HEADER, '"1,2', *ROWS), "open quote"),
        (lines(HEADER, *ROWS, "230881.17,146675.28"), "row 237 holds the totals"),
        (lines(HEADER, *("$" + row for row in ROWS)), r"'income' holds '\$420.* row 2"),
        (lines(HEADER, *ROWS[:5], *["unknown,1"] * 50), "'income' holds 'unknown' in row 7"),
        (ENGEL.assign(income="01/02/2024").to_csv(), "'income' holds '01/02/2024'"),
        (ENGEL.assign(income="2024_01").to_csv(), "'income' holds '2024_01'"),
        (ENGEL[["income", "foodexp", "income"]].to_csv(), "several columns named 'income'"),
        (CLEAN.replace("income", "Income"), "no column 'income'; did you mean 'Income'"),
        ("Engel, 1857\n" + CLEAN.upper(), "did you mean 'FOODEXP'.*row 2 was read as the header"),
        (ENGEL.assign(income=["2024-01-31"] * 234 + ["2024-02-31"]).to_csv(), "02-31' in row 236"),
        (lines(f"{HEADER},n", '1,2,"a\nb"', "", "1,2,3", "1,2", "1,2,3"), "row 5 has fewer"),
        (lines(f"a,b,{HEADER}", "1,2,3,4", '",",3,4'), "row 3 has fewer.*--no-quotes"),
        (lines(*ROWS), "no column 'foodexp'.*row 1 was read as the header"),
        ("\n", "the file is empty"),
    ],
    ids=lambda value: value if "\n" not in value else "",
)
def test_names_the_cause(fit, text, message):
    assert re.search(message, fit(text).error)


def test_the_header_may_be_chinese(fit):
    table = fit(CLEAN.replace(HEADER, "家庭 收入,食品"), formula="食品 ~ `家庭 收入`").table
    assert table["term"][1] == "家庭 收入"
    np.testing.assert_allclose(table["estimate"], R_MEDIAN, rtol=1e-7)


@pytest.mark.parametrize("text", ["y;x\n950;1.250\n800;12.000\n", "y,x\n1,950\n2,1.250\n"])
def test_asks_what_a_point_before_three_digits_means(read, text):
    with pytest.raises(jaxqr.JaxqrError, match=r"'x' holds 1.250 .*--decimal \. .*--thousands \."):
        read(text)
    assert 1250 in read(text, thousands=".")["x"].tolist()
    assert 1.25 in read(text, decimal=".")["x"].tolist()


@pytest.mark.parametrize("text", ["y;x\n0.5;1.250\n", "y;x\n2.50;1.250\n", "y,x\n1,1.250\n"])
def test_does_not_ask_where_the_file_settles_it(read, text):
    assert read(text)["x"].tolist() == [1.25]


@pytest.mark.parametrize(
    ("cell", "dialect"), [("1.5", {"decimal": ","}), ("1,5", {"thousands": ","})]
)
def test_an_option_does_not_force_a_cell_that_contradicts_it(read, cell, dialect):
    with pytest.raises(jaxqr.JaxqrError, match=f"'{cell}' in row 3"):
        read(f"y;x\n1;2\n2;{cell}\n", **dialect)


@pytest.mark.parametrize(
    ("cells", "formula", "dialect", "expected"),
    [
        ("north NA None", "y ~ x", {}, ["north", None, "None"]),
        ("EU NA", "y ~ x", {"missing": [""]}, ["EU", "NA"]),
        ("EU NA", "y ~ x", {"missing": ["NA"]}, ["EU", None]),
        ("TRUE false NA", "y ~ x", {}, [True, False, None]),
        ("TRUE false true", "y ~ C(x)", {}, [True, False, True]),
        ("−1.5 -999.0 1E3", "y ~ x", {"missing": ["-999"]}, [-1.5, None, 1000]),
        ("10 2 NA", "y ~ C(x)", {}, [10, 2, None]),
        ("1 2 3+", "y ~ C(x)", {}, ["1", "2", "3+"]),
        ("1.1 1.10", "y ~ C(x)", {}, ["1.1", "1.10"]),
        (f"{2**60} {2**60 + 1}", "y ~ C(x)", {}, [2**60, 2**60 + 1]),
        (f"{2**70} {2**70 + 1}", "y ~ C(x)", {}, [str(2**70), str(2**70 + 1)]),
        (f"{2**60 + 1} NA", "y ~ x", {}, [2**60 + 1, None]),
    ],
)
def test_cells_keep_their_meaning(read, cells, formula, dialect, expected):
    found = read(lines("y,x", *(f"1,{cell}" for cell in cells.split())), formula, **dialect)["x"]
    assert [None if pd.isna(cell) else cell for cell in found] == expected


def test_levels_and_names_that_look_alike_are_alike(read):
    frame = read("y,a\u00a0b\n1,St Léon\n2,St\u00a0Le\u0301on \n", "y ~ `a b`")
    assert frame["a b"].tolist() == ["St Léon"] * 2


def test_asks_whether_na_among_codes_is_one_of_them(read):
    with pytest.raises(jaxqr.JaxqrError, match="'x' holds NA in row 3, among codes such as EU"):
        read("y,x\n1,EU\n2,NA\n")


def test_a_stray_word_far_down_is_found(read):
    with pytest.raises(jaxqr.JaxqrError, match="'x' holds 'oops' in row 300003"):
        read("y,x\n\n" + "1,2\n" * 300_000 + "1,oops\n")


def test_too_many_cells_are_refused_before_they_are_parsed(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CELLS", 100)
    with pytest.raises(jaxqr.JaxqrError, match="past the limit of 100"):
        read("y,x\n" + "1,2\n" * 100)


@pytest.mark.parametrize(
    ("suffix", "writer"), [("xlsx", "to_excel"), ("parquet", "to_parquet"), ("dta", "to_stata")]
)
def test_binary_formats(fit, tmp_path, suffix, writer):
    path = tmp_path / f"engel.{suffix}"
    getattr(ENGEL, writer)(path)
    np.testing.assert_allclose(fit(path).table["estimate"], R_MEDIAN, rtol=1e-7)
    assert "no column 'wage'" in fit(path, formula="foodexp ~ wage").error
    getattr(ENGEL.assign(income=["abc", *map(str, range(234))]), writer)(path)
    assert re.search("column 'income' holds 'abc' in row [12],", fit(path).error)
    path.write_text(CLEAN)
    assert f"as a .{suffix} file" in fit(path).error


@pytest.mark.parametrize("dtype", ["float32", "Int64", "category"])
def test_parquet_types_give_the_fit_of_float64(fit, tmp_path, dtype):
    rounded = ENGEL.round()
    stored = rounded.astype({"foodexp": dtype}).sample(frac=1, random_state=0)
    stored.set_index("income").to_parquet(tmp_path / "a.parquet")
    np.testing.assert_allclose(
        fit(tmp_path / "a.parquet").table["estimate"], fit(rounded).table["estimate"]
    )


def test_a_single_column(read):
    assert read("y\n1\n\n2.5\n", "y ~ 1")["y"].dropna().to_dict() == {2: 1, 4: 2.5}


def test_a_workbook_with_a_title_and_two_sheets(fit, tmp_path):
    path = tmp_path / "engel.xlsx"
    with pd.ExcelWriter(path) as book:
        pd.DataFrame({"About": ["Engel, 1857"]}).to_excel(book, sheet_name="notes")
        ENGEL.to_excel(book, sheet_name="data", startrow=3, startcol=1, index=False)
        book.sheets["data"]["A1"] = "Belgian households"
    assert "--sheet picks one of ['notes', 'data']" in fit(path).err
    assert "no sheet 'Data'" in fit(path, "--sheet", "Data").error
    ran = fit(path, "--sheet", "data", "--decimal", ",")
    assert "header is row 4" in ran.err
    np.testing.assert_allclose(ran.table["estimate"], R_MEDIAN, rtol=1e-7)


def test_stata_labels_do_not_make_a_factor(tmp_path):
    path = tmp_path / "a.dta"
    pd.DataFrame({"y": [1.0, 2.0], "x": [30, 99]}).to_stata(path, value_labels={"x": {99: "top"}})
    frame = files.read(path, lambda _: {"y": False, "x": False}, Dialect())
    assert frame["x"].tolist() == [30, 99]


def test_a_missing_extra_is_named(fit, tmp_path, monkeypatch):
    (tmp_path / "a.parquet").touch()
    monkeypatch.setitem(sys.modules, "pyarrow", None)
    assert "need the library pyarrow" in fit(tmp_path / "a.parquet").error


def survey(rows=120):
    step = np.arange(rows)
    return pd.DataFrame(
        {
            "y": pd.Series(step / 9 + np.sin(step**2)).mask(step % 17 == 1),
            "day": pd.date_range("2001-01-01", periods=rows, freq="37h"),
            "town": pd.Categorical(np.array(["north", "south", "west"])[step % 3]),
            "kind": pd.Series(np.array(["b", "a"])[step // 7 % 2]).mask(step % 23 == 2),
            "id": pd.Series(10**17 + step // 2).astype(str).mask(step == 5),
        }
    ).query("index != 9")


@pytest.mark.parametrize("suffix", ["csv", "xlsx", "parquet", "dta"])
def test_every_format_gives_the_librarys_fit(fit, tmp_path, suffix):
    data, path = survey(), tmp_path / f"a.{suffix}"
    write = {
        "csv": lambda: data.to_csv(path),
        "xlsx": lambda: data.to_excel(path),
        "parquet": lambda: data.astype({"id": "string"}).astype({"id": "Int64"}).to_parquet(path),
        "dta": lambda: data.fillna({"kind": "", "id": ""}).to_stata(path, write_index=False),
    }
    write[suffix]()
    formula = "y ~ . - town + C(town) + I(day.dt.hour)"
    expected = jaxqr.rq(formula, data, 0.4, cluster="id").tidy()
    found = fit(path, "--cluster", "id", "--tau", 0.4, formula=formula).table
    assert found["term"].tolist() == expected["term"].tolist()
    numbers = ["estimate", "std_error", "conf_low"]
    np.testing.assert_allclose(found[numbers], expected[numbers], rtol=1e-7)


def test_statas_years_are_numbers(tmp_path):
    dates = pd.to_datetime(["2001-01-01", None, "2003-01-01"])
    forms = {"year": "ty", "day": "td"}
    pd.DataFrame({"year": dates, "day": dates}).to_stata(tmp_path / "a.dta", convert_dates=forms)
    frame = files.read(
        tmp_path / "a.dta", lambda _: dict.fromkeys(forms, False), Dialect()
    ).dropna()
    assert frame["year"].tolist() == [2001, 2003]
    assert frame["day"].tolist() == dates.dropna().tolist()


def test_a_sheet_as_people_lay_it_out(fit, tmp_path):
    path, data = tmp_path / "a.xlsx", survey().sort_values("town", kind="stable")
    with pd.ExcelWriter(path) as book:
        data.set_index(["town", "day"]).to_excel(
            book, sheet_name="data"
        )  # merges each town's cells
        book.sheets["data"]["C121"] = "Source: a survey"
    error = fit(path, formula="y ~ town").error
    assert "--skip-rows 121" in error
    assert "--delimiter" not in fit(path, formula="y ~ city").error
    found = fit(path, "--skip-rows", 121, "--tau", 0.41, formula="y ~ town").table
    np.testing.assert_allclose(found["estimate"], jaxqr.rq("y ~ town", data, 0.41).params)


@pytest.mark.parametrize("other", ["NORTH", "north.", "ｎｏｒｔｈ"])
def test_levels_that_look_alike_stay_apart_and_are_named(read, capsys, other):
    assert read(f"y,x\n1,north\n2,south\n3,{other}\n")["x"].nunique() == 3
    assert f"both 'north' and '{other}'" in capsys.readouterr().err
