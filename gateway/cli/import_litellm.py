"""`warmgate import-litellm`."""

import json
import os
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from gateway.errors import StartupError


def import_litellm(
    file: Annotated[Path, Argument(help="LiteLLM's config.yaml.")],
    teams: Annotated[Path | None, Option(metavar="FILE", help="Its teams, as JSON.")] = None,
    keys: Annotated[Path | None, Option(metavar="FILE", help="Its keys, as JSON.")] = None,
    prices: Annotated[Path | None, Option(metavar="FILE", help="Its price list, which budgets need.")] = None,
    output: Annotated[
        Path | None, Option(metavar="FILE", help="A new file for the catalog.", show_default="stdout")
    ] = None,
) -> None:
    """Convert a LiteLLM set-up into a catalog, and list what could not be carried over."""
    import yaml

    from gateway.catalog.loading import parse_file
    from gateway.catalog.problems import CatalogError
    from gateway.cli.admin_client import read_object
    from gateway.migration.litellm_models import Models, mapping, present, text
    from gateway.migration.litellm_tenants import Tenants

    config = read_object(file)
    if not isinstance(config.get("model_list"), list):
        raise StartupError(f"{file} has no model_list, so it is not a LiteLLM config.")
    notes: list[str] = []
    models = Models(config, notes)
    tenants = Tenants(models.groups, datetime.now(UTC).date(), notes)
    general = mapping(config.get("general_settings"))
    if master_key := general.pop("master_key", None):
        tenants.add("master", "master", {})["keys"].append(text(master_key))
    known = ("model_list", "credential_list", "litellm_settings", "router_settings", "general_settings")
    if rest := [*(f"general_settings.{name}" for name in general), *(name for name in config if name not in known)]:
        notes.append(f"not carried over: {', '.join(rest)}")
    for row in _rows(teams, "teams"):
        tenants.add_team(row)
    for number, row in enumerate(_rows(keys, "keys"), 1):
        tenants.add_key(number, row)

    catalog = {
        "prices_file": prices and str(prices.resolve()),
        "providers": list(models.providers.values()),
        "models": list(models.models.values()),
        "tenants": list(tenants.tenants.values()),
    }
    # Through JSON, so that what two targets share is written twice and not as a YAML alias.
    written = yaml.safe_dump(json.loads(json.dumps(present(catalog), default=str)), sort_keys=False, allow_unicode=True)
    _write(written, output)
    for note in notes:
        print("".join(c if c.isprintable() else "?" for c in note), file=sys.stderr)
    try:
        parse_file(written.encode(), output or Path("the catalog"), _Placeholders())
    except CatalogError as error:
        raise StartupError(f"The catalog is written, but needs these put right:\n{error}") from None
    print(f"Carried over {len(models.models)} models and {len(tenants.tenants)} tenants.", file=sys.stderr)


class _Placeholders(dict[str, str]):
    """The variables need not be set where the conversion runs. A URL passes for a key or a region too."""

    def get(self, name: str, default: Any = None) -> str:
        return "region" if "REGION" in name else f"http://{name}"


def _rows(path: Path | None, name: str) -> list[dict[str, Any]]:
    """An array of rows, as psql or LiteLLM's API gives it."""
    if path is None:
        return []
    try:
        document = json.loads(path.read_bytes().strip() or b"[]")
    except OSError as error:
        raise StartupError(f"{path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError):
        raise StartupError(f"{path} is not JSON.") from None
    rows = document.get(name) if isinstance(document, dict) else document
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise StartupError(f"{path} should be an array of whole {name}; from the API, ask for return_full_object=true.")
    if isinstance(document, dict) and document.get("total_pages") not in (None, 0, 1):
        raise StartupError(f"{path} is one page of several. Join them into one array, or export from the database.")
    return rows


def _write(catalog: str, output: Path | None) -> None:
    if output is None:
        sys.stdout.write(catalog)
        return
    try:
        with open(os.open(output, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w", encoding="utf-8") as file:
            file.write(catalog)
    except OSError as error:
        raise StartupError(f"{output} cannot be written: {error.strerror}") from None
