"""Read a CSV file as people and spreadsheets save it. Whatever is left out or assumed is said, on standard error."""

import csv
import io
import re
import sys
import unicodedata
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
from bs4 import UnicodeDammit

NO_NUMBER = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null"}  # in a column of text, only the first two are missing
SEPARATORS = "\t;|, "  # commas and spaces last, since they also occur inside values
NUMBERS = {  # by the decimal mark; the other one may group thousands
    mark: rf"[-+]?((\d{{1,3}}(\{other}\d{{3}})+|\d+)(\{mark}\d*)?|\{mark}\d+)(e[-+]?\d+)?"
    for mark, other in (".,", ",.")
}


class TableError(ValueError):
    pass


def say(text):
    print(text, file=sys.stderr)


def add_arguments(parser):
    parser.add_argument("--separator", help="between the fields (default: found from the file)")
    parser.add_argument("--decimal", choices=list(NUMBERS), help="the decimal mark")
    parser.add_argument("--header", choices=["yes", "no"], help="whether the first row holds the names")
    parser.add_argument("--skip-lines", type=int, nargs="+", default=(), help="lines that are no data, from 1")
    parser.add_argument("--categories", nargs="+", default=(), help="columns that are not to be read as numbers")


def read_table(path, separator=None, decimal=None, header=None, skip_lines=(), categories=()):
    """A frame of numbers and lower-case text. A file without a header gets the column names "1", "2", ..."""
    try:
        text = UnicodeDammit(Path(path).read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    except OSError as error:
        raise TableError(f"Cannot read {path}: {error.strerror}.") from error
    if text is None or "\0" in text[:100]:
        raise TableError(f"{path} is not text that we can read: save it as CSV in UTF-8.")
    cells, separator = _cells(unicodedata.normalize("NFKC", text).rstrip("\x1a"), separator, skip_lines)
    cells = _named(cells, header)
    tidy = cells.map(lambda cell: re.sub(r"[\s'\u2019$\u20ac\u00a3]", "", cell).replace("\u2212", "-"))
    numeric = [name for name in tidy if _is_mostly_numbers(tidy[name]) and name not in map(str.lower, categories)]
    if _begins_with_units(cells, tidy, numeric):
        raise TableError(
            f"Line {cells.index[0]} looks like a row of units, not like data. "
            f"Leave it out with --skip-lines {cells.index[0]}, or move it down if it is data."
        )
    decimal = decimal or _decimal_mark(tidy[numeric], separator)
    if coded := [name for name in cells if name not in numeric and cells[name].str.contains(r"\d").mean() > 0.5]:
        say(f"Taking {coded} as categories, since they are not plain numbers.")
    columns = {
        name: _numbers(tidy[name], decimal) if name in numeric else cells[name].replace("", "?") for name in cells
    }
    return pd.DataFrame(columns).reset_index(drop=True)


def _cells(text, separator, skip_lines):
    """Lower-case text, indexed by the line, without empty rows and a title; and the separator."""
    for separator in [separator] if separator else SEPARATORS:  # noqa: B020
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=separator, skipinitialspace=True)
        widths = dict((reader.line_num, len(row)) for row in reader)  # noqa: C402  (the key changes)
        counts = Counter(width for width in widths.values() if width)
        if counts and (usual := counts.most_common(1)[0])[0] > 1 and usual[1] > counts.total() / 2:
            break
    else:
        raise TableError("No table of two or more columns was found. Name what splits them with --separator.")
    settings = {"dtype": str, "keep_default_na": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(io.StringIO(text, newline=None), sep=separator, names=range(max(counts)), **settings)
    except pd.errors.ParserError as error:
        raise TableError(f"The file is no valid CSV: {error}") from error
    cells = cells.set_axis(list(widths)).fillna("").map(lambda cell: " ".join(cell.lower().split()))
    cells = cells[(cells != "").any(axis=1) & ~cells.index.isin(skip_lines)]
    filled = (cells != "").sum(axis=1)
    if (title := ~(filled > filled.median() / 2).cummax()).any():
        say(f"Taking line {', '.join(map(str, cells.index[title]))} as a title.")
    cells, width = cells[~title], usual[0]
    if (long := (cells.iloc[:, width:] != "").any(axis=1)).any():
        line = long.idxmax()
        raise TableError(f"Line {line} has {widths[line]} fields, but most have {width}. Mend it, or use --skip-lines.")
    if len(cells) < 2:
        raise TableError("The table has no rows of data.")
    cells = cells.iloc[:, :width]
    if widths[cells.index[0]] == width - 1 and cells.iloc[1:, 0].is_unique and (cells.iloc[1:, -1] != "").any():
        cells.iloc[0] = ["", *cells.iloc[0, :-1]]  # R gives its row names no heading
    return cells.loc[:, (cells != "").any()], separator


def _named(cells, header):
    first, rest = cells.iloc[0], cells.iloc[1:]
    if header is None:
        # A name stands out from its column: as text above numbers, or by never coming again.
        numeric = [column for column in rest if _is_mostly_numbers(rest[column]) and first[column] not in NO_NUMBER]
        signs = [not _is_mostly_numbers(first[[column]]) for column in numeric] or [not (rest == first).any().any()]
        numbered = [name for name in first if name] == [str(k) for k in range((first != "").sum())]
        if len(set(signs)) > 1 and not numbered:
            raise TableError(f"Line {first.name} may be a header or data. Say which with --header yes or --header no.")
        header = "yes" if signs[0] or numbered else "no"
    if header == "no":
        say(f"Taking line {first.name} as data, so the columns are numbered from 1.")
        return cells.set_axis([str(k + 1) for k in range(cells.shape[1])], axis=1)
    rest = rest.set_axis(first.tolist(), axis=1)
    if first.iloc[0] in ("", "unnamed: 0") and rest.iloc[:, 0].is_unique:
        say("Leaving out the first column, which has no name and only labels the rows.")
        rest = rest.iloc[:, 1:]
    if rest.columns.has_duplicates:
        raise TableError(f"Two columns are named {rest.columns[rest.columns.duplicated()][0]!r}: rename one.")
    return rest


def _is_mostly_numbers(cells):
    return cells[~cells.isin(NO_NUMBER)].str.fullmatch("|".join(NUMBERS.values())).mean() > 0.5


def _begins_with_units(cells, tidy, numeric):
    """The first row has no number where the others have, and no text that comes again."""
    first, rest = cells.iloc[0], cells.iloc[1:]
    texts = [name for name in cells if name not in numeric and first[name] not in NO_NUMBER]
    has_numbers = any(_is_mostly_numbers(tidy[name].iloc[:1]) for name in numeric)
    marked = all(re.fullmatch(r"[(\[].*[)\]]|-*", cell) for cell in first)
    return not has_numbers and not any((rest[name] == first[name]).any() for name in texts) and bool(numeric or marked)


def _decimal_mark(cells, separator):
    """A number shows it if it fits only one of them. 1.200 fits both."""
    values = cells.stack().astype(str)
    point, comma = (
        values.str.fullmatch(pattern) & ~values.str.match(rf"[-+]?0\{other}")
        for other, pattern in zip(",.", NUMBERS.values(), strict=True)
    )
    shown = [mark for mark, only in ((".", point & ~comma), (",", comma & ~point)) if only.any()]
    doubtful = values[(point | comma) & values.str.contains("[.,]" if separator == ";" else ",")]
    if len(shown) > 1 or (not shown and len(doubtful) and separator != ","):
        (line, name), value = next(iter(doubtful.items()))
        raise TableError(f"Line {line}, column {name!r}: {value!r} is ambiguous. Name the decimal mark with --decimal.")
    return shown[0] if shown else "."


def _numbers(cells, decimal):
    known = cells[~cells.isin(NO_NUMBER)]
    plain = known.str.replace("," if decimal == "." else ".", "").str.replace(decimal, ".")
    values = pd.to_numeric(plain.where(known.str.fullmatch(NUMBERS[decimal])))
    if (odd := ~np.isfinite(values)).any():
        line = odd.idxmax()
        raise TableError(
            f"Line {line}, column {cells.name!r}: {cells[line]!r} is not a number, though most are. "
            f"Mend it, leave the line out with --skip-lines {line}, or use --categories {cells.name!r}."
        )
    return values.reindex(cells.index).astype(float)
