"""Prints what a JSON Schema finds wrong with files of JSON or TOML: validate.py SCHEMA FILE..."""

import json
import sys
import tomllib
from pathlib import Path

from jsonschema import Draft202012Validator
from jsonschema.exceptions import best_match

schema, first, *others = map(Path, sys.argv[1:])
Draft202012Validator.check_schema(rules := json.loads(schema.read_text()))
validator = Draft202012Validator(rules)
for file in [first, *others]:
    value = (tomllib.loads if file.suffix == ".toml" else json.loads)(file.read_text())
    if fault := best_match(validator.iter_errors(value)):
        print(f"{file.name}: {fault.json_path}: {fault.message:.600}")
