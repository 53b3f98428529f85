"""Usage: build/venv/bin/python3 packaging/prices.py [--date YYYY-MM-DD] [FOLDER]

Writes the price table from the installed genai-prices, a file for each provider.
lua/moonpool/model/prices/table.lua reads it, and describes its format.
"""

import argparse
import json
import re
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from importlib import import_module, metadata
from pathlib import Path
from typing import Any

FOLDER = Path(__file__).resolve().parents[1] / "lua/moonpool/model/prices"

# Our name for each provider, and theirs.
PROVIDERS = {
    "anthropic": "anthropic",
    "deepseek": "deepseek",
    "gemini": "google",
    "groq": "groq",
    "mistral": "mistral",
    "openai": "openai",
    "openrouter": "openrouter",
}
RATES = {
    "input": "input_mtok",
    "output": "output_mtok",
    "cache_read": "cache_read_mtok",
    "cache_write": "cache_write_mtok",
    "cache_write_1h": "cache_write_1h_mtok",
}
# Charges on every request that we do not compute, so a model with one has no known price.
UNSUPPORTED = ("requests_kcount", "output_reasoning_mtok")
NOT_SPEECH = "^(?!.*-[tT][tT][sS](?:$|-))"

HEADER = """\
# Dollars per million tokens, and context sizes. Written by packaging/prices.py; do not edit.
# From genai-prices {version} on {day}: https://github.com/pydantic/genai-prices
# MIT licence, copyright (c) Pydantic Services Inc.
"""


def literal(text: str) -> str:
    return re.sub(r"[-.+*?^$%()\[\]]", r"%\g<0>", text.lower())


def lua_pattern(regex: str) -> str:
    """Translates the little of regular expressions that the data uses, and refuses the rest."""
    pattern = ""
    for token in re.findall(r"\\d\{\d+\}|\\.|\[[^]]*\]|.", regex):
        if token.startswith(r"\d"):
            pattern += "%d" * int(token[3:-1] or 1)
        elif token in ("^", "$"):
            pattern += token
        elif re.fullmatch(r"\[[-@\w]+\]", token):
            pattern += f"[{literal(token[1:-1])}]"
        elif re.fullmatch(r"\\\.|[-\w/:@]", token):
            pattern += literal(token[-1])
        else:
            raise ValueError(f"cannot translate {token} in {regex}")
    return pattern


def selectors(clause: Any) -> Iterator[str]:
    """The names that a clause matches, and its Lua patterns after a "*"."""
    match vars(clause):
        case {"or_": choices}:
            for choice in choices:
                yield from selectors(choice)
        case {"and_": [first, second]} if getattr(second, "regex", None) == NOT_SPEECH:
            yield from selectors(first)  # A speech model cannot hold a conversation anyway.
        case {"equals": name}:
            yield name.lower()
        case {"starts_with": start}:
            yield "*^" + literal(start)
        case {"ends_with": end}:
            yield f"*{literal(end)}$"
        case {"contains": part}:
            yield "*" + literal(part)
        case {"regex": regex}:
            yield "*" + lua_pattern(regex)
        case _:
            raise ValueError(f"cannot translate {clause}")


def seconds(moment: time) -> int:
    """Since midnight, in UTC."""
    return int(datetime.combine(date(1970, 1, 2), moment, moment.tzinfo or UTC).timestamp()) % 86400


def periods(model: Any, day: date) -> list[tuple[dict[str, Any], Any]]:
    """Each set of prices that may hold from `day` on, with its condition. The last one wins."""
    if not isinstance(model.prices, list):
        return [({}, model.prices)]
    found: list[tuple[dict[str, Any], Any]] = [({}, model.prices[0].prices)]
    for period in model.prices:
        match vars(period.constraint) if period.constraint else {}:
            case {"start_time": start, "end_time": end}:
                found.append(({"daily": [seconds(start), seconds(end)]}, period.prices))
            case {"start_date": start} if start > day:
                midnight = datetime.combine(start, time(), UTC)
                found.append(({"from": int(midnight.timestamp())}, period.prices))
            case _:
                found = [({}, period.prices)]
    return found


def rate(price: Any, tokens: int) -> float:
    """For a request of over `tokens` input tokens."""
    reached = [tier.price for tier in getattr(price, "tiers", []) if tier.start <= tokens]
    value = float(reached[-1] if reached else getattr(price, "base", price))
    return int(value) if value.is_integer() else value


def rules(model: Any, day: date) -> list[dict[str, Any]]:
    if model.id.endswith(":free"):
        return [{"input": 0, "output": 0}]
    found = []
    for condition, prices in periods(model, day):
        given = {ours: getattr(prices, theirs) for ours, theirs in RATES.items()}
        given = {name: price for name, price in given.items() if price is not None}
        if not {"input", "output"} <= set(given) or any(getattr(prices, n) for n in UNSUPPORTED):
            return []
        starts = {tier.start for price in given.values() for tier in getattr(price, "tiers", [])}
        for start in sorted({0, *starts}):
            rates = {name: rate(price, start) for name, price in given.items()}
            found.append(condition | ({"above": start} if start else {}) | rates)
    return found


def lines(provider: Any, day: date) -> Iterator[str]:
    for model in provider.models:
        # Names are looked up before patterns, so one that an earlier model's pattern takes is left
        # out. So is one with a space, which no provider's API has.
        words = [
            word
            for word in dict.fromkeys(selectors(model.match))
            if " " not in word and (word[0] == "*" or provider.find_model(word) is model)
        ]
        entry = {"context": model.context_window, "rules": rules(model, day)}
        known = json.dumps({k: v for k, v in entry.items() if v}, separators=(",", ":"))
        if words:
            yield f" {' '.join(words)} \t{known}\n"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path, nargs="?", default=FOLDER)
    parser.add_argument("--date", type=date.fromisoformat, default=datetime.now(UTC).date())
    given = parser.parse_args()
    providers = {each.id: each for each in import_module("genai_prices.data").providers}
    header = HEADER.format(version=metadata.version("genai-prices"), day=given.date)
    for ours, theirs in PROVIDERS.items():
        body = "".join(lines(providers[theirs], given.date))
        (given.folder / f"{ours}.txt").write_text(header + body)


if __name__ == "__main__":
    main()
