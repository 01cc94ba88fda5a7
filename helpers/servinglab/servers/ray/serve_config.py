"""Serve's YAML files, read with Serve's own schema."""

from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ValidationError

from servinglab.errors import BadInputError
from servinglab.i18n import _

LARGEST_BYTES = 1_000_000


def ignored_keys(config: str | Path) -> list[str]:
    """Validate the Serve YAML file `config`, and return the keys that Serve would silently ignore.

    A key is given with its path, such as `applications.0.route`. A file that Serve would refuse
    raises `BadInputError`.
    """
    from ray.serve.config import AutoscalingConfig

    written = _load(Path(config))
    found = _unknown(written, read(config), "")
    for a, application in enumerate(written["applications"]):
        for d, deployment in enumerate(application.get("deployments", [])):
            where = f"applications.{a}.deployments.{d}.autoscaling_config"
            scaling = deployment.get("autoscaling_config") or {}
            found += [
                f"{where}.{key}" for key in scaling if key not in AutoscalingConfig.model_fields
            ]
    return found


def read(config: str | Path) -> Any:
    """The file as Serve's own `ServeDeploySchema`."""
    from ray.serve.schema import ServeDeploySchema

    try:
        return ServeDeploySchema.model_validate(_load(Path(config)))
    except ValidationError as error:
        first = error.errors()[0]
        raise _unusable(config, f"{'.'.join(map(str, first['loc']))}: {first['msg']}") from None


def build(application: Any) -> Any:
    """One application of a config as a bound one, with the file's settings applied in Python."""
    from ray import serve

    from servinglab.servers.patches.ray_internals import ingress_of

    module, _colon, attribute = application.import_path.replace(":", ".").rpartition(".")
    app = getattr(import_module(module), attribute)
    app = app if isinstance(app, serve.Application) else app(application.args)
    ingress = ingress_of(app)
    if application.runtime_env or any(d.name != ingress.name for d in application.deployments):
        raise BadInputError(
            _(
                "On a shared cluster a file can set only the options of `{name}`, the ingress "
                "deployment, and no `runtime_env`.",
                name=ingress.name,
            )
        )
    for deployment in application.deployments:
        ingress = ingress.options(**deployment.model_dump(exclude_unset=True))
    return ingress.bind(*ingress.init_args, **ingress.init_kwargs)


def _load(path: Path) -> Any:
    try:
        with path.open("rb") as file:
            text = file.read(LARGEST_BYTES + 1)
        written = yaml.safe_load(text) if len(text) <= LARGEST_BYTES else None
    except (OSError, ValueError, yaml.YAMLError, RecursionError) as error:
        raise _unusable(path, error) from None
    if len(text) > LARGEST_BYTES:
        raise _unusable(path, _("It is larger than {most} bytes.", most=LARGEST_BYTES))
    if not isinstance(written, dict):
        raise _unusable(path, _("It needs the key `applications` at its top."))
    return written


def _unknown(written: Any, parsed: Any, where: str) -> list[str]:
    if isinstance(parsed, list) and isinstance(written, list):
        pairs = enumerate(zip(written, parsed, strict=False))
        return [key for index, pair in pairs for key in _unknown(*pair, f"{where}{index}.")]
    if not (isinstance(parsed, BaseModel) and isinstance(written, dict)):
        return []
    found = []
    for key, value in written.items():
        if key in type(parsed).model_fields:
            found += _unknown(value, getattr(parsed, key), f"{where}{key}.")
        else:
            found.append(f"{where}{key}")
    return found


def _unusable(path: object, reason: object) -> BadInputError:
    return BadInputError(_("Serve cannot use {path}. {reason}", path=path, reason=reason))
