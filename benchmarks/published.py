"""Measured figures: kept as JSON under results/, and written into the docs between markers."""

import json
import os
import platform
import re
from collections.abc import Iterable, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import filelock

HERE = Path(__file__).resolve().parent
DOCS = HERE.parent / "docs"


def load(name: str) -> dict[str, Any]:
    path = HERE / "results" / f"{name}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def record(name: str, key: str, value: Any) -> None:
    """Store one figure at once, so that an interruption loses nothing that was finished."""
    path = HERE / "results" / f"{name}.json"
    with filelock.FileLock(path.with_suffix(".lock")):
        rows = [
            f" {json.dumps(k)}: {json.dumps(v)}" for k, v in (load(name) | {key: value}).items()
        ]
        partial = path.with_suffix(".partial")
        partial.write_text("{\n" + ",\n".join(rows) + "\n}\n")
        os.replace(partial, path)


def forget(name: str) -> None:
    (HERE / "results" / f"{name}.json").unlink()


def table(header: Sequence[str], rows: Iterable[Sequence[Any]], *, text_columns: int = 1) -> str:
    rule = ["---" if index < text_columns else "--:" for index in range(len(header))]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in (header, rule, *rows))


def publish(page: str, marker: str, text: str) -> None:
    """Replace what stands between `<!-- marker -->` and `<!-- end -->` in a page of the docs."""
    path = DOCS / page
    block = re.compile(rf"(<!-- {re.escape(marker)} -->\n).*?(<!-- end -->)", re.DOTALL)
    content, count = block.subn(lambda found: f"{found[1]}{text}\n{found[2]}", path.read_text())
    if not count:
        raise SystemExit(f"{path} has no marker {marker!r}.")
    path.write_text(content)


def machine() -> str:
    """Describe the processor and the versions that a figure depends on."""
    info = Path("/proc/cpuinfo")
    text = info.read_text() if info.exists() else ""
    name = re.search(r"model name\s*: (.*)", text)
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    wide = " with AVX-512" if "avx512f" in text else ""
    versions = ", ".join(f"{package} {version(package)}" for package in ("jax", "purejaxrl"))
    processor = name[1] if name else platform.machine()
    count = "1 core" if cores == 1 else f"{cores} cores"
    return f"{count} of {processor}{wide}; Python {platform.python_version()}, {versions}"


def measured_on(figures: Iterable[dict[str, Any]]) -> str:
    """Name the machines of some figures."""
    return f"Measured on {' and '.join(dict.fromkeys(each['machine'] for each in figures))}."
