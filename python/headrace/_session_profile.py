"""A session's profile, as the trace that onnxruntime writes and Chrome's viewer reads."""

from __future__ import annotations

import json
import os
import threading
import time
from datetime import datetime
from typing import Any

_MOST_EVENTS = 1_000_000  # as in onnxruntime


class Profile:
    def __init__(self, prefix: str) -> None:
        self.path = f"{prefix}_{datetime.now():%Y-%m-%d_%H-%M-%S_%f}.json"
        self.start_ns = time.time_ns()
        self._events: list[dict[str, Any]] = []
        self._totals: dict[str, tuple[int, float]] = {}

    def add(self, kind: str, name: str, start_ns: int, duration_ns: int, **args: object) -> None:
        if len(self._events) < _MOST_EVENTS:
            where = {"pid": os.getpid(), "tid": threading.get_native_id()}
            when = {"ts": (start_ns - self.start_ns) // 1000, "dur": duration_ns // 1000}
            self._events.append({"cat": kind, "name": name, "ph": "X", "args": args} | where | when)

    def add_run(self, start_ns: int, end_ns: int, plan: str) -> None:
        """Lays the steps end to end. A plan has their totals over all runs at its shapes."""
        clock = start_ns
        for index, step in enumerate(json.loads(plan)["steps"]):
            if not step.get("calls"):
                continue
            key = json.dumps([index, step["nodes"], step["inputs"]])
            calls, seconds = self._totals.get(key, (0, 0.0))
            self._totals[key] = step["calls"], step["seconds"]
            is_continued = calls < step["calls"] and seconds <= step["seconds"]
            duration = int(1e9 * (step["seconds"] - seconds * is_continued))
            first = (step["nodes"] or [{"name": step["kernel"], "op": "Reorder"}])[0]
            facts = {"op_name": first["op"], "kernel": step["kernel"], "nodes": step["nodes"]}
            facts["provider"] = "CPUExecutionProvider"
            self.add("Node", f"{first['name']}_kernel_time", clock, duration, **facts)
            clock += duration * (step["depth"] == 0)
        self.add("Session", "model_run", start_ns, end_ns - start_ns)

    def write(self) -> None:
        with open(self.path, "w") as file:
            json.dump(self._events, file)
