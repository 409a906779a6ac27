"""Table-driven rewriting of the records in raw JSON data, for migrations."""

from collections.abc import Callable, Mapping
from typing import Any

Node = dict[str, Any]
Renamings = Mapping[str, tuple[str, Mapping[str, str]]]  # by old tag: the new one, and the fields that were renamed
Builders = Mapping[str, Callable[[Node], Node]]  # by old tag: what else has to be done, after any renaming

EMPTY_DICT: Node = {"@": "dict", "items": []}


def rewrite(data: Any, renamings: Renamings, builders: Builders) -> Any:
    """Return a rewritten copy. Leaves are rewritten first, so a builder sees its record's parts in their new form."""
    if isinstance(data, list):
        return [rewrite(item, renamings, builders) for item in data]
    if not isinstance(data, dict):
        return data
    old_tag = data["@"]
    tag, names = renamings.get(old_tag, (old_tag, {}))
    node = {names.get(name) or name: rewrite(value, renamings, builders) for name, value in data.items()} | {"@": tag}
    return builders[old_tag](node) if old_tag in builders else node


def record(tag: str, source: Node | None = None, /, *copied: str, **fields: Any) -> Node:
    """Return a new record with the `copied` fields of `source`, plus `fields`."""
    return {"@": tag, **{name: source[name] for name in copied if source is not None}, **fields}
