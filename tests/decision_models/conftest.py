import pytest

from tests.decision_models.models import RECIPES, model_flags
from tests.e2e.process import Server


@pytest.fixture(scope="module", params=RECIPES)
def type_name(request):
    return request.param


@pytest.fixture(scope="module")
def decider(type_name, tmp_path_factory):
    """No flag says what the model is for, or sizes a batch."""
    with Server(*model_flags(tmp_path_factory.mktemp("decision"), type_name), "--metrics") as running:
        yield running
