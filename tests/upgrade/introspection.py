"""Print, as JSON, the names that are visible only inside a process of the checkout under test.

It runs under that checkout's interpreter, and depends on no internal name.
"""

import contextlib
import importlib
import importlib.metadata
import inspect
import io
import json
import multiprocessing
import os
import pkgutil
import re
import sys
import typing

import cyclopts
import msgspec
from pydantic import BaseModel
from pydantic_settings import BaseSettings

import ledgerhook
from ledgerhook import client

names = {"commands": [], "settings": [], "client": []}
required_inputs = {}


def list_subclasses(base):
    for subclass in base.__subclasses__():
        if subclass.__module__.startswith("ledgerhook."):
            yield subclass
        yield from list_subclasses(subclass)


def render_help(command):
    (entry_point,) = importlib.metadata.entry_points(group="console_scripts", name="ledgerhook")
    os.environ["COLUMNS"] = "500"
    sys.argv = [*command.split(), "--help"]
    with contextlib.redirect_stdout(io.StringIO()) as output, contextlib.suppress(SystemExit):
        entry_point.load()()
    return output.getvalue()


def collect_command(command, pool):
    names["commands"].append(command)
    required = required_inputs[command] = []
    panels = re.findall(r"╭─ (\w+).*?\n(.*?)╰", pool.apply(render_help, [command]), re.DOTALL)
    for title, rows in panels:
        for index, row in enumerate(re.findall(r"^│ [* ]{0,3}(\S.*)", rows, re.MULTILINE)):
            spellings = row.split("  ")[0].replace(",", " ").split()
            if title == "Commands":
                if not row.startswith("-"):
                    collect_command(f"{command} {spellings[0]}", pool)
                continue
            flags = [spelling for spelling in spellings if spelling.startswith("-")]
            if not row.startswith("-"):
                flags.append(f"argument {index}")
            names["commands"] += [f"{command} {flag}" for flag in flags]
            for choices in re.findall(r"\[choices: (.*?)]", row):
                names["commands"] += [f"{command} {flags[0]}={v}" for v in choices.split(", ")]
            if "[required]" in row:
                required.append(flags[0])


def collect_settings():
    required = required_inputs["settings"] = []
    for model in list_subclasses(BaseSettings):
        for name, field in model.model_fields.items():
            variable = field.validation_alias or (model.model_config["env_prefix"] + name).upper()
            names["settings"].append(variable)
            if field.is_required():
                required.append(variable)
            else:
                names["settings"].append(f"{variable} default={field.default}")
            if typing.get_origin(field.annotation) is typing.Literal:
                names["settings"] += [f"{variable}={v}" for v in typing.get_args(field.annotation)]


def collect_signature(name, function):
    required = required_inputs[f"client.{name}"] = []
    names["client"].append(f"{name} async={inspect.iscoroutinefunction(function)}")
    for index, parameter in enumerate(inspect.signature(function).parameters.values()):
        if parameter.kind is parameter.VAR_KEYWORD:
            for typed_dict in typing.get_args(parameter.annotation):
                names["client"] += [f"{name}({key})" for key in typing.get_type_hints(typed_dict)]
            continue
        names["client"].append(f"{name}({parameter.name})")
        if parameter.kind is not parameter.KEYWORD_ONLY:
            names["client"].append(f"{name}({parameter.name}) index={index}")
        if parameter.default is parameter.empty:
            required.append(parameter.name)


def collect_client():
    for name in client.__all__:
        exported = getattr(client, name)
        names["client"].append(name)
        if inspect.isfunction(exported):
            collect_signature(name, exported)
            continue
        for base in exported.__mro__:
            if not base.__module__.startswith(client.__name__):
                continue
            if base is not exported and base.__name__ in client.__all__:
                names["client"].append(f"{name} extends {base.__name__}")
            for member in {*vars(base), *inspect.get_annotations(base)}:
                if member.startswith(("_", "model_")) and member != "__init__":
                    continue
                names["client"].append(f"{name}.{member}")
                if inspect.isfunction(method := getattr(exported, member, None)):
                    collect_signature(f"{name}.{member}", method)


def list_json_models():
    """Yield each model's class name, and whether each of its encoded fields is required."""
    for model in list_subclasses(BaseModel):
        fields = model.model_fields.items()
        yield model.__name__, {field.alias or name: field.is_required() for name, field in fields}
    for model in list_subclasses(msgspec.Struct):
        fields = msgspec.structs.fields(model)
        yield model.__name__, {field.encode_name: field.required for field in fields}


if __name__ == "__main__":
    for module in pkgutil.walk_packages(ledgerhook.__path__, "ledgerhook."):
        if not module.name.endswith(("__main__", ".workers.actors")):  # entry points
            importlib.import_module(module.name)
    # The entry point runs once per process, so each command gets a fork. Rendering some help
    # here first saves every fork the renderer's lazy imports.
    with contextlib.redirect_stdout(io.StringIO()):
        cyclopts.App(help=__doc__, default_command=render_help).help_print([])
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        collect_command("ledgerhook", pool)
    collect_settings()
    collect_client()
    models = list(list_json_models())
    print(json.dumps({"names": names, "required_inputs": required_inputs, "json_models": models}))
