"""YAML that people write, read as plain JSON values."""

from typing import Any

import msgspec
import yaml

from analysis.errors import InputError

MAX_BYTES = 1 << 20


def read_mapping(text: str) -> dict[str, Any]:
    try:
        # An alias can make a few lines stand for gigabytes.
        if any(isinstance(token, yaml.AliasToken) for token in yaml.scan(text)):
            raise InputError(
                "YAML aliases are not read. Write the value out, or quote one that starts with *."
            )
        value = yaml.safe_load(text) or {}
        if not isinstance(value, dict):
            raise InputError("It is not a mapping of name: value lines.")
        return msgspec.json.decode(msgspec.json.encode(value))
    except yaml.MarkedYAMLError as error:
        line = f"Line {error.problem_mark.line + 1}" if error.problem_mark else "It"
        raise InputError(f"{line} is not YAML: {error.problem}. Quote a value that starts with *.") from None
    except InputError:
        raise
    except (yaml.YAMLError, TypeError, ValueError, LookupError, AttributeError, RecursionError) as error:
        # PyYAML lets these out for a date or a tagged value that is wrong, such as 2026-13-01.
        raise InputError(f"It is not plain YAML: {error}") from None
