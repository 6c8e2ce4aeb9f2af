"""The models that a router offers without a preset."""

from slotwise.server.flags.table import Settings
from slotwise.server.models.converted import conversions, weight_type_of
from slotwise.server.models.found import Found
from slotwise.server.models.inventory import in_cache, in_folder
from slotwise.server.models.other_programs import in_other_programs
from slotwise.server.models.refs import protect_downloads


def served_models(settings: Settings) -> dict[str, Found]:
    """Of two with one name, --models-dir comes first, then the cache, and then other programs' folders."""
    protect_downloads()
    models: dict[str, Found] = {}
    for found in (*in_folder(settings.models_dir, settings.weight_type), *in_cache(), *in_other_programs()):
        models.setdefault(found.name, found)
    # A conversion stands in for safetensors that have been deleted.
    for found in sorted(conversions(), key=lambda one: weight_type_of(one) != settings.weight_type):
        if found.repo:
            models.setdefault(found.repo, found)
    return models
