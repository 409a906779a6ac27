"""The examples' reader of CSV files."""

import gzip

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
    "no header": gzip.compress(PLAIN.split("\n", 1)[1].replace(",,", ",?,").replace(",", ", ").encode()),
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
        ("a;b\n1.234;x\n2.345;y\n", "ambiguous"),
        (PLAIN.replace("980.25,no", "980.25,maybe"), "a label needs two"),
        ("", "No table"),
    ],
)
def test_doubtful_files_are_refused_with_the_cause(tmp_path, text, cause):
    (tmp_path / "t").write_text(text, encoding="utf-8")
    with pytest.raises(tabular.TableError, match=cause):
        tabular.prepare(tabular.read_table(tmp_path / "t"))
