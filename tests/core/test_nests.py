"""The one walker of nests."""

import collections

import pytest

from oxtrace import _core


def test_operands_are_found_where_they_are_mapped():
    a, b, c, d = (object() for _ in range(4))
    pair, opaque = collections.namedtuple("Pair", "x y"), collections.OrderedDict(key=a)
    nest = [1, pair(a, None), {"key": slice(b, 2, c)}, (..., "text", [d]), opaque]
    assert _core.operands_in(nest) == [a, b, c, d, opaque]
    names = {id(a): "a", id(b): "b", id(c): "c", id(d): "d", id(opaque): "opaque"}
    mapped = _core.map_operands(nest, lambda leaf: names[id(leaf)])
    assert mapped == [1, ("a", None), {"key": slice("b", 2, "c")}, (..., "text", ["d"]), "opaque"]
    assert type(mapped[1]) is pair


def test_a_nest_that_holds_itself_is_refused():
    nest = []
    nest.append(slice(nest))
    with pytest.raises(RecursionError):
        _core.operands_in(nest)
    with pytest.raises(RecursionError):
        _core.map_operands(nest, id)
