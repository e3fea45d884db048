"""A whole LiteLLM set-up, as a catalog and a list of what it lacks."""

from datetime import date

from gateway.migration.litellm_models import Json, Models, mapping, present
from gateway.migration.litellm_tenants import Tenants

_SECTIONS = ("model_list", "credential_list", "litellm_settings", "router_settings", "general_settings")


def convert(config: Json, teams: list[Json], keys: list[Json], prices: Json, today: date) -> tuple[Json, list[str]]:
    notes: list[str] = []
    models = Models(config, prices, notes)
    tenants = Tenants(models.groups, today, notes)
    general = mapping(config.get("general_settings"))
    if master_key := general.pop("master_key", None):
        tenants.add_master(str(master_key))
    if rest := [*(f"general_settings.{name}" for name in general), *(name for name in config if name not in _SECTIONS)]:
        notes.append(f"not carried over: {', '.join(rest)}")
    for row in teams:
        tenants.add_team(row)
    for number, row in enumerate(keys, 1):
        tenants.add_key(number, row)
    if not tenants.tenants:
        notes.append("there is no master_key, team or key, so on loopback this catalog serves any caller")
    parts = {"providers": models.providers, "models": models.models, "tenants": tenants.tenants}
    return present({name: list(part.values()) for name, part in parts.items()}), notes
