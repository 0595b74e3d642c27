"""Whether an edge list joins two kinds of node, such as users and films."""

import re

import numpy as np

from fastgssl.data.ids import SIDES
from fastgssl.data.tables.table import Table, heading_key
from fastgssl.data.wording import quoted

_ID = "(?:id|idx|index|key|no|number|code)"
_PEOPLE = "u|user|customer|client|member|person|author|actor|student|patient|reviewer|visitor|buyer"
_THINGS = (
    "i|item|product|movie|film|book|song|track|artist|album|game|video|anime|business|venue|"
    "restaurant|article|paper|post|page|course|group|tag|job|recipe|store|merchant|asin|isbn|sku"
)
# How the words start for a role that a node of the same kind can have.
_ROLE = re.compile(
    "source|src|from|start(?!up)|origin|head(?!l)|send|cit(?:e|ing|at)|target|tgt|dst|dest|to$|"
    "end$|tail|receiv|recipient|friend|follow|parent|child|manager|boss|neighbo|other|relat|"
    "partner|contact|node|vertex|left|right|first|second|prev|next|caller|callee|payer|payee|refer|"
    "mentor|peer|winner|loser|trust|supervis|advis|away|link|spouse|opponent|reply|mention|similar|"
    "rival"
)


def find_sides(
    table: Table, ends: tuple[int, int], edges: np.ndarray, ids: list[str], told: bool | None
) -> tuple[str, str] | None:
    """The names of the two sides. Unless `told`, only ids that both columns use call for any."""
    first, second = (re.sub(r"[:\s]+", "_", table.name(end)) for end in ends)
    named = table.header is not None and first != second and not (first + second).isdecimal()
    sides = (first, second) if named else SIDES
    if told is not None:
        return sides if told else None
    keys = [heading_key(side) for side in sides]
    one, other = kinds = [re.sub(f"^id|{_ID}$|name$|title$", "", key) for key in keys]
    plain = table.separator == "::" and not named  # MovieLens
    numbered = all(re.search(f"^id|{_ID}$", key) for key in keys)
    words = map(str.lower, re.findall("[A-Z]?[a-z]+|[A-Z]+(?![a-z])", f"{first} {second}"))
    alike = one[:-1] in other or other[:-1] in one or any(map(_ROLE.match, words))
    known = any(
        re.fullmatch(f"(?:{_PEOPLE})s?", person) and re.fullmatch(f"(?:{_THINGS})s?", thing)
        for person, thing in (kinds, kinds[::-1])
    )
    people = all(re.fullmatch(_PEOPLE, kind) for kind in kinds)
    unlike = named and min(map(len, kinds)) > 1 and not alike and not people
    if not (known or plain or unlike):
        return None
    sources, targets = (np.bincount(column, minlength=len(ids)) for column in edges)
    if not (shared := sources[edges[1]] > 0).any():
        return None
    if known:
        table.notices.append(
            f"Took {quoted(first)} and {quoted(second)} for two kinds of node, as --bipartite "
            "does; --no-bipartite makes equal ids one node."
        )
        return sides
    # Two kinds share ids by being numbered alike, and chance then joins some number to itself.
    row, loops_by_chance = int(shared.argmax()), sources @ targets / edges.shape[1]
    if not ids[edges[1, row]].isdecimal() or (loops_by_chance > 10 and np.not_equal(*edges).all()):
        return None
    both = f"{quoted(first)} and {quoted(second)} both have the id {quoted(ids[edges[1, row]])}"
    if plain or numbered:
        advice = "pass --bipartite if they hold two kinds of node, or --no-bipartite"
        raise table.error(table.lines[row], f"columns {both}; {advice}")
    table.notices.append(f"Columns {both}, taken for one node; --bipartite keeps them apart.")
    return None
