"""Read a table for binary classification from a CSV file, as people and spreadsheets save them."""

import csv
import gzip
import io
import re
import sys
import unicodedata
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

MISSING = {"", "?", "-", "na", "n/a", "#n/a", "nan", "null", "none"}
MOST_CATEGORIES = 60


class TableError(ValueError):
    pass


def read_table(path):
    """A frame of numbers and lower-case text. A file without a header gets the column names "1", "2", ..."""
    rows, delimiter = _rows(_text(Path(path)))
    if len(rows) < 2:
        raise TableError("The table has no rows of data.")
    columns = list(zip(*(cells for _, cells in rows), strict=True))
    looks_numeric = [
        [bool(re.search(r"\d", cell)) and not re.search(r"[^\W\d_eE]", cell) for cell in c] for c in columns
    ]
    numeric = [np.mean([ok for ok, cell in zip(looks[1:], column[1:], strict=True) if cell not in MISSING] or [0]) > 0.5
               for looks, column in zip(looks_numeric, columns, strict=True)]  # fmt: skip
    has_header = not any(looks[0] for looks, is_numeric in zip(looks_numeric, numeric, strict=True) if is_numeric)
    names = [name if has_header else str(i + 1) for i, name in enumerate(rows[0][1])]
    body = [(line, cells) for line, cells in rows[has_header:] if not (has_header and cells == rows[0][1])]
    frame = {}
    for i, name in enumerate(names):
        cells = [(line, cells[i]) for line, cells in body]
        row_numbers = not name and [cell for _, cell in cells] in (
            [str(k + s) for k in range(len(cells))] for s in (0, 1)
        )
        if row_numbers or all(cell in MISSING for _, cell in cells):
            continue
        if name in frame:
            raise TableError(f"Two columns are named {name!r}: rename one.")
        frame[name] = _numbers(cells, name, delimiter) if numeric[i] else ["?" if c in MISSING else c for _, c in cells]
    return pd.DataFrame(frame)


def _text(path):
    try:
        raw = path.read_bytes()
    except OSError as error:
        raise TableError(f"Cannot read {path}: {error.strerror}.") from error
    raw = gzip.decompress(raw) if raw[:2] == b"\x1f\x8b" else raw
    if raw[:2] in (b"PK", b"\xd0\xcf"):
        raise TableError(f"{path} is a spreadsheet or an archive: save it as CSV.")
    if raw[:2] in (b"\xff\xfe", b"\xfe\xff"):
        return raw.decode("utf-16")
    if b"\0" in raw[:2]:
        return raw.decode("utf-16-le" if raw[0] else "utf-16-be")
    try:
        return raw.decode("utf-8-sig")
    except UnicodeDecodeError:
        return raw.decode("cp1252", errors="replace")


def _tidy(cell):
    return " ".join(unicodedata.normalize("NFKC", cell).replace("\0", "").lower().split())


def _rows(text):
    """(line, cells) for the rows of the table, without titles, comments, blank lines and footers; and the delimiter."""

    def split(delimiter):
        reader = csv.reader(io.StringIO(text.rstrip("\x1a"), newline=None), delimiter=delimiter, skipinitialspace=True)
        rows = [(reader.line_num, [_tidy(cell) for cell in row]) for row in reader]
        return [(line, cells) for line, cells in rows if any(cells) and not cells[0].startswith("# ")]

    def width_and_share(rows):
        width, count = Counter(len(cells) for _, cells in rows).most_common(1)[0] if rows else (0, 0)
        return width, count / max(len(rows), 1)

    for delimiter in "\t;|, ":  # commas and spaces last, since they also occur inside values
        rows = split(delimiter)
        width, share = width_and_share(rows)
        if width > 1 and share > 0.5:
            break
    else:
        raise TableError(
            "No table was found: it needs two or more columns, split by commas, semicolons, tabs or spaces."
        )
    rows = [(line, cells[:width] if not any(cells[width:]) else cells) for line, cells in rows]
    filled = np.median([sum(map(bool, cells)) for _, cells in rows])
    full = [i for i, (_, cells) in enumerate(rows) if len(cells) >= width - 1 and sum(map(bool, cells)) > filled / 2]
    rows = rows[full[0] : full[-1] + 1]
    if rows[-1][1][0].startswith(("total", "sum")):
        raise TableError(f"Line {rows[-1][0]} looks like a row of totals: remove it.")
    for line, cells in rows:
        if len(cells) != width and (len(cells) > width or any(row[-1] for _, row in rows if len(row) == width)):
            raise TableError(f"Line {line} has {len(cells)} fields, but the others have {width}.")
    return [(line, cells + [""] * (width - len(cells))) for line, cells in rows], delimiter


def _numbers(cells, name, delimiter):
    texts = {
        line: re.sub(r"[\s'\u2019$\u20ac\u00a3]", "", cell).replace("\u2212", "-")
        for line, cell in cells
        if cell not in MISSING
    }
    texts = {line: re.sub(r"^\((.+)\)$|^(.+)-$", r"-\1\2", text) for line, text in texts.items()}  # as in accounts
    # A mark is decimal if somewhere it is the last one, and does not stand before exactly three digits.
    decimal = {mark for text in texts.values() for mark in re.findall(r"([.,])(?!\d{3}$)\d+(?:e[-+]?\d+)?$", text)}
    decimal |= {text[-4] for text in texts.values() if re.fullmatch(r"-?(0|\d{4,})[.,]\d{3}", text)}
    marked = [(line, text) for line, text in texts.items() if "," in text or ("." in text and delimiter == ";")]
    if len(decimal) > 1 or (marked and not decimal):
        line, text = marked[0]
        raise TableError(f"Line {line}, column {name!r}: {text!r} is ambiguous. Use a decimal point only.")
    values = []
    for line, cell in cells:
        text = texts.get(line, "nan")
        try:
            values.append(float(text.replace(".", "").replace(",", ".") if decimal == {","} else text.replace(",", "")))
        except ValueError:
            raise TableError(f"Line {line}, column {name!r}: {cell!r} is not a number. Mend it or empty it.") from None
        if np.isinf(values[-1]):
            raise TableError(f"Line {line}, column {name!r}: {cell!r} is infinite. Mend it or empty it.")
    return values


@dataclass
class Split:
    frame: pd.DataFrame
    features: np.ndarray  # standardized numbers, indicators of categories, and a constant
    labels: np.ndarray  # +1 for the rarer class, else -1

    def accuracy(self, weights):
        return float(np.mean(np.sign(self.features @ weights) == self.labels))


def column(frame, name):
    if name.strip().lower() not in frame:
        raise TableError(f"There is no column {name!r}. The columns are {', '.join(frame.columns)}.")
    return name.strip().lower()


def prepare(frame, label=None, rows=None):
    """Training and test splits: `rows` rows against the rest, or three quarters."""
    if label is None:
        two_valued = [name for name in frame if frame[name].replace("?", None).nunique() == 2]
        several_classes = 2 < frame.iloc[:, -1].nunique() <= 10  # then the last column is probably meant, and wrong
        label = (frame.columns if several_classes or not two_valued else two_valued)[-1]
        if label != frame.columns[-1]:
            print(f"Taking column {label!r} as the label; choose another with --label.", file=sys.stderr)
    label = column(frame, label)
    classes = frame[label].astype(str).str.removesuffix(".").where(frame[label].notna() & (frame[label] != "?"))
    frame, classes = frame[classes.notna()].drop(columns=label), classes.dropna()
    if classes.nunique() != 2:
        raise TableError(
            f"Column {label!r} has {classes.nunique()} values, but a label needs two: choose one with --label."
        )
    counts = classes.value_counts().sort_index()
    labels = np.where(classes == counts.idxmin(), 1.0, -1.0)
    order = np.random.default_rng(0).permutation(len(frame))
    train, test = np.split(order, [min(rows or 3 * len(frame) // 4, len(frame))])
    if len(set(labels[train])) < 2:
        raise TableError("The training rows hold only one class: the table needs more rows.")
    blocks = [np.ones((len(frame), 1))]
    for _, values in frame.items():
        if pd.api.types.is_numeric_dtype(values):
            known = values.iloc[train]
            blocks.append(((values - known.mean()) / (known.std() or 1.0)).fillna(0.0).to_numpy()[:, None])
        else:
            frequent = values.iloc[train].value_counts(sort=False).nlargest(MOST_CATEGORIES).index
            blocks.append((values.to_numpy()[:, None] == frequent.to_numpy()).astype(float))
    features = np.hstack(blocks)
    return tuple(
        Split(frame.iloc[part], features[part], labels[part]) for part in (train, test if len(test) else train)
    )


def add_arguments(parser):
    parser.add_argument("csv", nargs="?", help="your table; by default, data that scikit-learn ships")
    parser.add_argument("--label", help="the column with the two classes (default: the last such)")
    parser.add_argument("--rows", type=int, help="rows to train on (default: three quarters)")


def from_arguments(parser, arguments, default):
    try:
        return prepare(
            default() if arguments.csv is None else read_table(arguments.csv), arguments.label, arguments.rows
        )
    except TableError as error:
        parser.error(str(error))
