"""Hands the source that a fork parsed to the fork server, so that later forks find it parsed.

Parsing is a quarter of a small compile. MindSpore caches it by the text of each function, which
leaves nothing to go stale. Compiling in the server instead would leave parallel state behind.
"""

from __future__ import annotations

import hashlib
import sys
from textwrap import dedent
from typing import Any

import asttokens

# The parser moved in 2.9, and importing mindspore loads it under one of these names.
_HOMES = ("mindspore.graph._parse.parser", "mindspore._extends.parse.parser")
_MOST_FUNCTIONS = 1500
_parser: Any = next(sys.modules[home].Parser for home in _HOMES if home in sys.modules)
_fresh: list[str] = []


def watch() -> None:
    original = _parser.parse

    def parse(self: Any) -> Any:
        known = len(_parser.ast_cache)
        parsed = original(self)
        if len(_parser.ast_cache) > known:
            _fresh.append("".join(self.lines))
        return parsed

    _parser.parse = parse


def report() -> list[str]:
    return _fresh


def learn(sources: list[str]) -> None:
    for source in sources:
        key = hashlib.sha256(source.encode()).hexdigest()
        if key not in _parser.ast_cache and len(_parser.ast_cache) < _MOST_FUNCTIONS:
            flush = dedent(source)
            indent = len(source.partition("\n")[0]) - len(flush.partition("\n")[0])
            _parser.ast_cache[key] = asttokens.ASTTokens(flush, parse=True), indent
