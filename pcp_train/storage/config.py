"""A run's config.json, whose presence marks the run as complete. This module imports no pandas."""

import json
from pathlib import Path
from typing import Any

from pcp_priors import InputError
from pcp_train.settings import Settings
from pcp_train.storage.migration import is_readable_config, migrate_config
from pcp_train.storage.transaction import wait_for_transaction

CONFIG_FILE = "config.json"
REQUIRED_FIELDS = frozendict(architecture=dict, preprocessing=dict, table=str, checksums=dict)


def read_config(directory: Path) -> dict[str, Any]:
    """Return the validated config of the run in `directory`, migrated to the current format."""
    wait_for_transaction(directory)
    if not (directory / CONFIG_FILE).exists():
        wait_for_transaction(directory)  # one may have begun since the first check
    config = find_config(directory)
    if config is None:
        raise InputError(
            f"{directory} is not a finished run: it has no readable {CONFIG_FILE}. "
            "Give the directory that `pcp-train run --out` wrote."
        )
    if not is_readable_config(config):
        raise InputError(f"{directory} is in a format that this release does not know. Upgrade the toolkit.")
    try:
        config = migrate_config(config)
        settings = Settings(**config["settings"])
    except KeyError as error:
        raise make_damage_error(directory, f"{CONFIG_FILE} has no valid {error}") from error
    except (TypeError, ValueError, InputError) as error:
        raise make_damage_error(directory, f"{CONFIG_FILE} has an invalid value: {error}") from error
    for name, field_type in REQUIRED_FIELDS.items():
        if not isinstance(config.get(name), field_type):
            raise make_damage_error(directory, f"{CONFIG_FILE} has no valid '{name}'")
    # A default that stood in for a lost value could change the predictions.
    if missing := sorted({"method", "classifier", "crop", "image_size"} - config["settings"].keys()):
        raise make_damage_error(directory, f"{CONFIG_FILE} has no valid '{missing[0]}'")
    return config | {"settings": settings.used_values}


def find_config(directory: Path) -> dict[str, Any] | None:
    """Return the config in `directory` as it is stored, or None if there is no run's config."""
    try:
        config = json.loads((directory / CONFIG_FILE).read_bytes())
    except OSError, ValueError:
        return None
    return config if isinstance(config, dict) and "format_version" in config else None


def make_damage_error(directory: Path, cause: str) -> InputError:
    """Return the error for the run in `directory`, which is unusable because of `cause`."""
    return InputError(f"{directory} is damaged: {cause}\nCopy the whole directory again, or train again.")
