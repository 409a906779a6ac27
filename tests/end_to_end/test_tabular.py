"""The examples' reader of CSV files."""

import pytest

import tabular

PLAIN = "age,town,income,class\n31,Köln,1200.5,yes\n45,Bonn,,no\n28,Bonn,980.25,no\n52,Köln,2100.75,no\n"
EXPECTED = [
    [31, "köln", 1200.5, "yes"],
    [45, "bonn", -1, "no"],
    [28, "bonn", 980.25, "no"],
    [52, "köln", 2100.75, "no"],
]
FORMS = {
    "plain": PLAIN.encode(),
    "Excel": PLAIN.replace("\n", "\r\n").encode("utf-8-sig"),
    "German Excel": ("sep=;\n" + PLAIN.replace(",", ";").replace(".", ",").replace("1200", "1.200")).encode("cp1252"),
    "Unicode text": PLAIN.replace(",", "\t").encode("utf-16"),
    "title and blanks": ("Survey,,,\n,,,\n" + PLAIN + "\n,,,\n").encode(),
    "no header": PLAIN.split("\n", 1)[1].replace(",,", ",?,").replace(",", ", ").encode(),
    "R": "".join(f"{f'r{i},' * (i > 0)}{line}\n" for i, line in enumerate(PLAIN.splitlines())).encode(),
    "thousands": PLAIN.replace("1200.5", '"1,200.5"').upper().encode(),
    "row numbers": "".join(f"{i or ''},{line}\n" for i, line in enumerate(PLAIN.splitlines())).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_ordinary_files_give_the_same_table(tmp_path, form):
    (tmp_path / "t").write_bytes(FORMS[form])
    assert tabular.read_table(tmp_path / "t").fillna(-1).to_numpy().tolist() == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (PLAIN.replace("980.25", "lots"), "Line 4, column 'income': 'lots' is not a number"),
        (PLAIN.replace("28,", "28,9,"), "Line 4 has 5 fields"),
        ("a;b\n1.234;x\n2.345;y\n", "ambiguous.*--decimal"),
        (PLAIN.replace("class\n", "class\nyears,,euros,\n"), "row of units.*--skip-lines 2"),
        (PLAIN.replace("class\n", "class\n-,(name),-,(y/n)\n"), "row of units.*--skip-lines 2"),
        ("2020,size,class\n1,2,a\n3,4,b\n", "--header"),
        (PLAIN.replace("980.25,no", "980.25,maybe"), "a label needs two"),
        ("", "No table"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "t").write_text(text, encoding="utf-8")
    with pytest.raises(tabular.TableError, match=cause):
        tabular.prepare(tabular.read_table(tmp_path / "t"))


def read(tmp_path, text, **flags):
    (tmp_path / "t").write_text(text, encoding="utf-8")
    return tabular.read_table(tmp_path / "t", **flags)


def test_each_flag_settles_its_doubt(tmp_path):
    assert read(tmp_path, "a;b\n1.200;x\n2.345;y\n", decimal=",").a.tolist() == [1200, 2345]
    assert len(read(tmp_path, PLAIN.replace("class\n", "class\nyears,,euros,\n"), skip_lines=[2])) == 4
    assert read(tmp_path, PLAIN.replace("980.25", "lots"), categories=["Income"]).income[2] == "lots"
    assert list(read(tmp_path, "2020,size,class\n1,2,a\n3,4,b\n", header="yes")) == ["2020", "size", "class"]


@pytest.mark.parametrize("value", ["2024-03-01", "18-25", "12%", "10:30", "# 5", "summer", "none"])
def test_a_column_that_is_not_numbers_is_a_category(tmp_path, value):
    frame = read(tmp_path, f"kind,size,class\n{value},1,a\n{value},2,none\n{value},,\n")
    assert (frame.kind.tolist(), frame["class"].tolist()) == ([value] * 3, ["a", "none", "?"])


def test_text_without_a_header_keeps_every_row(tmp_path):
    assert read(tmp_path, "red,small,yes\nblue,large,no\nred,large,yes\n").shape == (3, 3)


def test_nothing_is_left_out_unsaid(tmp_path, capsys):
    rows = "".join(f"{i},{i},{'ab'[i % 2]}\n" for i in range(12))
    tabular.prepare(read(tmp_path, f"Survey\n,size,class\n{rows}12,3,\n"))
    said = capsys.readouterr().err
    assert all(part in said for part in ("line 1 as a title", "first column", "without a label: 1 of 13"))
