"""A table as training and test data for binary classification."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

import table_file
from table_file import TableError, read_table, say

MOST_CATEGORIES = 60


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
            say(f"Taking column {label!r} as the label; choose another with --label.")
    label = column(frame, label)
    classes = frame[label].astype(str).str.removesuffix(".").where(frame[label].notna() & (frame[label] != "?"))
    if classes.isna().any():
        say(f"Leaving out the rows without a label: {classes.isna().sum()} of {len(classes)}.")
    frame, classes = frame[classes.notna()].drop(columns=label), classes.dropna()
    if classes.nunique() != 2:
        raise TableError(
            f"Column {label!r} has {classes.nunique()} values, but a label needs two. "
            "Choose another with --label, or leave out a row of units or totals with --skip-lines."
        )
    counts = classes.value_counts().sort_index()
    labels = np.where(classes == counts.idxmin(), 1.0, -1.0)
    order = np.random.default_rng(0).permutation(len(frame))
    train, test = np.split(order, [min(rows or 3 * len(frame) // 4, len(frame))])
    if len(set(labels[train])) < 2:
        raise TableError("The training rows hold only one class: the table needs more rows.")
    blocks = [np.ones((len(frame), 1))]
    for name, values in frame.items():
        if pd.api.types.is_numeric_dtype(values):
            known = values.iloc[train]
            blocks.append(((values - known.mean()) / (known.std() or 1.0)).fillna(0.0).to_numpy()[:, None])
        else:
            frequent = values.iloc[train].value_counts(sort=False).nlargest(MOST_CATEGORIES).index
            if values.iloc[train].nunique() > MOST_CATEGORIES:
                say(f"Column {name!r} has many categories; all but the commonest {MOST_CATEGORIES} count as one.")
            blocks.append((values.to_numpy()[:, None] == frequent.to_numpy()).astype(float))
    features = np.hstack(blocks)
    return tuple(
        Split(frame.iloc[part], features[part], labels[part]) for part in (train, test if len(test) else train)
    )


def add_arguments(parser):
    parser.add_argument("csv", nargs="?", help="your table; by default, data that scikit-learn ships")
    parser.add_argument("--label", help="the column with the two classes (default: the last such)")
    parser.add_argument("--rows", type=int, help="rows to train on (default: three quarters)")
    table_file.add_arguments(parser)


def from_arguments(parser, arguments, default):
    try:
        flags = {
            name: getattr(arguments, name) for name in ("separator", "decimal", "header", "skip_lines", "categories")
        }
        frame = default() if arguments.csv is None else read_table(arguments.csv, **flags)
        return prepare(frame, arguments.label, arguments.rows)
    except TableError as error:
        parser.error(str(error))
