"""A right or a limit of the wrong type must not pass for a wider one."""

import pytest

from gateway import Caller, Quota


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("id", 42),
        ("tools", "find_*"),
        ("tools", [None]),
        ("models", "cheap-*"),
        ("approve", "no"),
        ("trusted", 0),
        ("quota", {"concurrent_runs": 1}),
        ("parent", "shop"),
    ],
)
def test_a_caller(name, value):
    with pytest.raises(TypeError, match=f"Caller: `{name}` must be"):
        Caller(**{"id": "ann", name: value})


@pytest.mark.parametrize("name", Quota.__struct_fields__)
@pytest.mark.parametrize("value", [0, -1, "5", True, float("nan"), 2e6])
def test_a_quota(name, value):
    with pytest.raises(TypeError, match=f"Quota: `{name}` must be"):
        Quota(**{name: value})


def test_patterns_may_be_in_any_collection():
    for kind in (list, tuple, set, frozenset):
        caller = Caller("ann", tools=kind(["find_*"]))
        assert (caller.may_use_tool("find_order"), caller.may_use_tool("refund")) == (True, False)
