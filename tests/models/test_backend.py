"""What a backend tells of a model besides its window and its count."""

from lg_compact.providers.backend import Backends
from tests.support.providers import LlamaCpp, OpenAI


def test_a_local_model_with_a_hosted_name_has_no_list_price(start):
    local, hosted = (Backends().of(start(kind).model(model="gpt-4o")) for kind in (LlamaCpp, OpenAI))
    assert (local.self_hosted, local.prices.in_dollars) == (True, False)
    assert (hosted.self_hosted, hosted.prices.in_dollars) == (False, True)
