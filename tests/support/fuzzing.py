"""Shared Hypothesis strategies, and settings that are seeded and quick, unless FUZZ_SCALE asks for a longer run."""

import os

from hypothesis import HealthCheck, settings
from hypothesis import strategies as st

long_text = st.builds(lambda piece, times: piece * times, st.text(max_size=12), st.integers(1, 300))
json_values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | long_text,
    lambda inner: (
        st.builds(lambda items, times: items * times, st.lists(inner, max_size=4), st.integers(1, 12))
        | st.dictionaries(st.text(max_size=6), inner, max_size=20)
    ),
    max_leaves=12,
)


def seeded(examples, **options):
    return settings(
        max_examples=examples * int(os.environ.get("FUZZ_SCALE", "1")),
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
        **options,
    )
