"""One command for each folder of benchmarks. Its first argument names the module to run."""

import argparse
import ast
import runpy
import sys
from collections.abc import Collection
from pathlib import Path


def dispatch(package: str) -> None:
    """Run the module that the arguments name, or list those that can be run."""
    files = sorted(Path(sys.modules[package].__file__).parent.glob("*.py"))
    sources = {file.stem: file.read_text("utf-8") for file in files}
    # Nothing is imported here, as a benchmark may have to set JAX up first.
    runnable = {name: text for name, text in sources.items() if '== "__main__"' in text}
    if len(sys.argv) > 1 and sys.argv[1] in runnable:
        runpy.run_module(f"{package}.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
        return
    lines = (
        f"  {name:<17}{ast.get_docstring(ast.parse(text)).splitlines()[0]}"
        for name, text in runnable.items()
    )
    raise SystemExit("\n".join([f"python -m {package} NAME [--help]", "", *lines]))


def parser(description: str | None, *, peers: bool = False) -> argparse.ArgumentParser:
    """Begin a benchmark's arguments. With `peers`, it can time Stable-Baselines3 and SBX."""
    made = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawTextHelpFormatter
    )
    if peers:
        made.add_argument("--sb3-python", help="a Python with peers/requirements-sb3.txt installed")
    return made


def parse_sections(parser: argparse.ArgumentParser, known: Collection[str]) -> argparse.Namespace:
    """Parse the arguments, of which `sections` may name some of the `known` ones."""
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(known))
    args = parser.parse_args()
    if unknown := [name for name in args.sections if name not in known]:
        parser.error(f"unknown section {unknown[0]!r}; choose from {', '.join(known)}")
    return args
