"""Reads a training configuration with mindformers' own loader, and names what is wrong with it."""

from __future__ import annotations

import difflib
import os
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import fields
from importlib import import_module
from pathlib import Path
from typing import Any

from shardcheck.adapters.mindformers import library, overriding, registering, tokens
from shardcheck.adapters.mindformers.numbers import naming_unread_numbers
from shardcheck.adapters.mindformers.settings import DEGREES, SPELLINGS, Model
from shardcheck.model.findings import Finding, Halt, Location
from shardcheck.model.text import first_line, listing

# The trainer reads these too, although its template does not list them.
_UNLISTED = [
    "auto_tune",
    "calculate_per_token_loss",
    "check_for_nan_in_loss_and_grad",
    "checkpoint",
    "generation_config",
    "grouped_lr_schedule",
    "remove_redundancy",
    "tensorboard",
    "use_checkpoint_health_monitor",
    "use_skip_data_by_global_norm",
]
_ALIKE = 0.85


def read(path: str, overrides: Sequence[str] = ()) -> Model:
    """Raises Halt with a `bad-case`."""
    with library.contained():
        import yaml

        try:
            return _read(path, overrides)
        except yaml.MarkedYAMLError as error:
            place = Location(path, error.problem_mark.line + 1) if error.problem_mark else None
            raise Halt(Finding("bad-case", f"It is not YAML: {error.problem}.", place)) from None
        except (OSError, ValueError, TypeError, KeyError, yaml.YAMLError) as error:
            said = error.args[0] if isinstance(error, KeyError) else error
            raise Halt(Finding("bad-case", first_line(str(said)))) from None


def _read(path: str, overrides: Sequence[str]) -> Model:
    import yaml

    with open(path, encoding="utf-8") as file:
        if not isinstance(yaml.safe_load(file), dict):
            raise ValueError("It is no mindformers configuration: it has no keys.")
    from mindformers.tools.register import MindFormerConfig, template
    from mindformers.tools.utils import PARALLEL_MODE

    # The public constructor raises on an unknown key before we could suggest the right one.
    settings = dict(MindFormerConfig._file2dict(path))
    remarks = overriding.apply(settings, overrides)
    _refuse_near_misses(settings, ["run_mode"], "")
    if (run_mode := settings.get("run_mode")) not in ("train", "finetune"):
        raise ValueError(f"Its run_mode is {run_mode!r}; only train and finetune are checked.")
    _require_known_keys(settings, template.CONFIG_NAME_TO_CLASS)
    template.ConfigTemplate.apply_template(settings)
    _require_counts(settings)
    _require_memory(settings["context"])
    if settings["context"]["mode"] not in (0, "GRAPH_MODE"):
        raise ValueError("Its context.mode is not graph mode, so nothing is compiled.")
    parallel = settings["parallel"]
    if parallel["parallel_mode"] not in PARALLEL_MODE:
        raise ValueError(f"Its parallel.parallel_mode, {parallel['parallel_mode']!r}, is unknown.")
    parallel["parallel_mode"] = PARALLEL_MODE[parallel["parallel_mode"]]
    remarks += [Finding("not-compared", sentence) for sentence in _leave_out(settings, path)]
    remarks += [*_unused_degrees(settings), *_unused_ulysses(settings)]
    loads = [settings.get(key) for key in ("load_checkpoint", "pretrained_model_dir")]
    loads.append((settings.get("checkpoint") or {}).get("load_path"))
    registering.install()
    with naming_unread_numbers(settings):
        architecture = _architecture(settings, path)
    return Model(
        path,
        _plain(settings),
        _plain(architecture),
        tuple(remarks),
        overrides=tuple(overrides),
        row=tokens.stated_length(settings["train_dataset"]),
        loads_weights=any(loads),
    )


def _plain(value: Any) -> Any:
    """Without mindformers' own objects, which the caller could not unpickle."""
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_plain(item) for item in value]
    return value if type(value) in (bool, int, float, str) else None


def _require_known_keys(settings: dict[str, Any], sections: dict[str, Any]) -> None:
    _refuse_near_misses(settings, [*sections, *sections["general_config"].keys(), *_UNLISTED], "")
    for name, section in sections.items():
        if section._raise_error_for_unexpected_key and isinstance(settings.get(name), dict):
            _refuse_near_misses(settings[name], section.keys(), f"{name}.")


def _refuse_near_misses(given: Collection[str], known: Collection[str], prefix: str) -> None:
    """mindformers ignores most keys that it does not know, and trains with the default."""
    for key in given:
        near = () if key in known else difflib.get_close_matches(str(key), known, 1, _ALIKE)
        if near and not _is_read(str(key)):
            raise ValueError(f"mindformers has no key `{prefix}{key}`. Did you mean `{near[0]}`?")


def _is_read(key: str) -> bool:
    """Whether mindformers reads a key somewhere, although none of its lists has it."""
    use = re.compile(rf"config\.(get\(.)?{re.escape(key)}\b".encode())
    sources = Path(str(import_module("mindformers").__file__)).parent.rglob("*.py")
    return any(use.search(source.read_bytes()) for source in sources)


def _require_counts(settings: dict[str, Any]) -> None:
    counts = [("parallel_config", key) for key in (*DEGREES, "expert_parallel", "micro_batch_num")]
    for section, key in [*counts, ("runner_config", "batch_size")]:
        if type(value := settings[section][key]) is not int or value < 1:
            raise ValueError(f"`{section}.{key}` must be a whole number from 1 up, not {value!r}.")


def _require_memory(context: dict[str, Any]) -> None:
    for key in ("max_device_memory", "mempool_block_size"):
        if (size := context.get(key)) and not re.fullmatch(r"(?=.*[1-9])\d+(\.\d*)?GB", str(size)):
            raise ValueError(f"`context.{key}` must be a size such as 58GB, not {size!r}.")


def _require_sizes(given: dict[str, Any]) -> None:
    for key in (key for keys in SPELLINGS.values() for key in keys):
        if (value := given.get(key)) is not None and (type(value) is not int or value < 0):
            raise ValueError(f"`model.model_config.{key}` must be a whole number, not {value!r}.")


def _unused_degrees(settings: dict[str, Any]) -> Iterator[Finding]:
    degrees = {key: settings["parallel_config"][key] for key in (*DEGREES, "expert_parallel")}
    above_one = [f"{key} {degree}" for key, degree in degrees.items() if degree > 1]
    if above_one and not settings["use_parallel"]:
        message = (
            f"Without `use_parallel: True`, mindformers ignores {listing(above_one)}, and trains "
            "on one device. That is what was checked."
        )
        yield Finding("ignored-strategy", message)


def _unused_ulysses(settings: dict[str, Any]) -> Iterator[Finding]:
    degrees = settings["parallel_config"]
    asked = degrees.get("context_parallel_algo") == "ulysses_cp" and degrees["context_parallel"] > 1
    if asked and not settings["use_legacy"] and (degrees.get("ulysses_degree_in_cp") or 1) == 1:
        message = (
            "With `use_legacy: False`, `context_parallel_algo: ulysses_cp` alone does not turn "
            f"Ulysses on. `ulysses_degree_in_cp: {degrees['context_parallel']}` does, but the "
            "attention of mindformers 2.0.0 then takes its heads for the batch, and is refused."
        )
        yield Finding("ignored-strategy", message)


def _leave_out(settings: dict[str, Any], path: str) -> Iterator[str]:
    ascend = settings["context"].get("ascend_config") or {}
    if name := ascend.pop("parallel_speed_up_json_path", None):
        if found := _find(name, path):
            ascend["parallel_speed_up_json_path"] = found
        else:
            yield f"{name} does not exist, so the passes that it would turn on are off."
    if settings["monitor_config"]["monitor_on"]:
        settings["monitor_config"]["monitor_on"] = False
        yield "The monitors of monitor_config write files, and are off."
    if settings["train_dataset"].pop("dynamic_batch", None):
        yield "dynamic_batch is off: every sequence has the full length."


def _find(name: str, path: str) -> str | None:
    """As under mindformers, from the working directory; or else beside the configuration."""
    places = (name, os.path.join(os.path.dirname(path), os.path.basename(name)))
    return next((os.path.abspath(place) for place in places if os.path.exists(place)), None)


def _architecture(settings: dict[str, Any], path: str) -> dict[str, Any]:
    from mindformers.core.context.build_context import MFContextOperator
    from mindformers.models import build_config
    from mindformers.tools.register import MindFormerConfig

    if not settings["model"]:
        raise ValueError("It has no `model.model_config`.")
    given = settings["model"]["model_config"]
    folder = settings["pretrained_model_dir"]
    settings["pretrained_model_dir"] = ""  # or the trainer would load the weights there
    if folder and (found := _find(folder, path)):
        given = settings["model"]["model_config"] = build_config.merge_model_config(found, given)
    if not {"model_type", "type"} & given.keys():
        where = f", and there is no {os.path.join(folder, 'config.json')}" if folder else ""
        raise ValueError(f"`model.model_config` has no `model_type`{where}.")
    _require_sizes(given)
    config = MindFormerConfig(**settings)
    MFContextOperator(config)  # the registry of models asks it whether to use the legacy ones
    if settings["use_legacy"]:
        return dict(build_config.build_model_config(config.model.model_config).to_dict())
    _refuse_near_misses(given, _model_keys(config), "model.model_config.")
    return dict(build_config.get_model_config(config.model).to_dict())


def _model_keys(config: Any) -> set[str]:
    from mindformers.models import build_config
    from mindformers.parallel_core import transformer_config_utils as utils
    from mindformers.parallel_core.transformer_config import MLATransformerConfig

    named = {key: config.model.model_config[key] for key in ("model_type", "architectures")}
    return {
        *build_config.get_model_config({"model_config": named}).to_dict(),
        *utils.DEFAULT_WHITE_KEY,
        *utils.scatter_multi_mapping_keys_to_mapping(utils.COMMON_CONFIG_MAPPING),
        *(field.name for field in fields(MLATransformerConfig)),
        *(key for keys in SPELLINGS.values() for key in keys),
    }
