"""Prints where a model's time goes, from headrace's profile."""

from __future__ import annotations

from collections import Counter
from typing import Any


def describe_step(step: dict[str, Any]) -> str:
    def shapes(values: list[dict[str, Any]]) -> str:
        return " ".join(
            "x".join(map(str, value["shape"] or [])) or "()" for value in values if value
        )

    operators = [node["op"] for node in step["nodes"]]
    chain = "+".join(operators[:5]) + (f"+{len(operators) - 5} more" if operators[5:] else "")
    kernel = f"{step['kernel']} {step.get('implementation') or ''}".strip()
    return f"{kernel:34} {chain:32} {shapes(step['inputs'][:2])} -> {shapes(step['outputs'][:1])}"


def print_profile(profile: dict[str, Any], runs: int, limit: int) -> None:
    """Totals per kernel, then the `limit` dearest steps. Steps of equal work share a line."""
    steps = [step for step in profile["steps"] if step.get("calls")]
    total = sum(step["seconds"] for step in steps if not step["depth"])
    for title, key, count in (
        ("kernel", lambda step: step["kernel"], None),
        ("step", describe_step, limit),
    ):
        seconds, flops, members = Counter[str](), Counter[str](), Counter[str]()
        for step in steps:
            seconds[key(step)] += step["seconds"]
            flops[key(step)] += step["flops"] * step["calls"]
            members[key(step)] += 1
        print(f"  {'ms':>9} {'share':>6} {'GFLOP/s':>8} {'steps':>5}  {title}")
        for name, spent in seconds.most_common(count):
            rate = flops[name] / spent / 1e9 if spent else 0
            time = f"{spent / runs * 1e3:9.3f} {spent / total:6.1%}"
            print(f"  {time} {rate:8.1f} {members[name]:5}  {name}")
    arena = f"arena of {profile['arena_bytes'] / 2**20:.1f} MiB"
    print(f"  {total / runs * 1e3:9.3f} in all; {profile['reorders']} reorders; {arena}\n")
