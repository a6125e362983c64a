"""Delimited text as people save it: find the encoding, separator and header, then stream rows."""

import codecs
import csv
import gzip
import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from purejaxrl.core.errors import UsageError
from purejaxrl.data._layout import header_score
from purejaxrl.data._options import Options
from purejaxrl.data._table import Block, Table, check_size

MAX_BYTES = 64 * 2**30
CHUNK = 2**22
_SEPARATORS = ",;\t| "
_HEADER_WITHIN = 100
_NEEDED_ROLES = 5
_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}


def delimited_table(path: Path, options: Options) -> Table:
    """Open a text file. Rows are numbered as a spreadsheet shows them."""
    if os.path.getsize(path) > MAX_BYTES:
        raise UsageError(
            f"{path} is past the limit of {MAX_BYTES >> 30} GiB. Keep a sample of its trajectories."
        )
    encoding, lines = _encoding_and_lines(path, options.encoding)
    with _text(path, encoding) as file:
        top = list(itertools.islice(file, _HEADER_WITHIN))
    separator, header, header_row, header_lines = _find_header(path, top, options)
    check_size(str(path), lines - header_lines, len(header))

    def blocks(wanted: list[int]) -> Iterator[Block]:
        with _text(path, encoding) as file:
            for _ in range(header_lines):
                file.readline()
            row = header_row + 1
            while text := file.read(CHUNK) + file.readline():
                columns = _parse_regular(text, separator, len(header), wanted)
                if columns is None:
                    records = _parse_irregular(text, file, separator, len(header), str(path), row)
                    columns = {
                        c: pa.array([cells[c] or None for cells in records], pa.string())
                        for c in wanted
                    }
                count = len(columns[wanted[0]])
                yield Block(np.arange(row, row + count), columns)
                row += count

    return Table(name=str(path), header=header, max_rows=lines, blocks=blocks, separator=separator)


def _binary(path: Path) -> Any:
    with open(path, "rb") as file:
        compressed = file.read(2) == b"\x1f\x8b"
    return gzip.open(path) if compressed else open(path, "rb")


def _text(path: Path, encoding: str) -> IO[str]:
    return io.TextIOWrapper(_binary(path), encoding)


def _encoding_and_lines(path: Path, given: str | None) -> tuple[str, int]:
    """Decode the whole file once: a late accent decides the encoding, and the count the size."""
    with _binary(path) as file:
        start = file.read(4096)
    candidates = [given] if given else [e for mark, e in _MARKS.items() if start.startswith(mark)]
    if not candidates and start.count(0) > len(start) / 4:
        candidates = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in candidates[:1] or ["utf-8", "cp1252"]:
        lines = 0
        try:
            with _text(path, encoding) as file:
                while text := file.read(CHUNK):
                    if "\0" in text:
                        line = lines + text.count("\n", 0, text.index("\0")) + 1
                        raise UsageError(
                            f"{path} is damaged or is not text: line {line} has a NUL character. "
                            "Save it again as CSV in UTF-8."
                        )
                    lines += text.count("\n")
                    check_size(str(path), lines - _HEADER_WITHIN, 1)
            return encoding, lines + 1
        except UnicodeError:
            continue
        except LookupError:
            raise UsageError(f"Unknown --encoding {given!r}. Try utf-8 or cp1252.") from None
    raise UsageError(
        f"{path} is not text in a known encoding. Save it as CSV in UTF-8, or pass --encoding."
    )


def _records(lines: Iterable[str], separator: str, strict: bool = False) -> Any:
    if separator == " ":
        lines = (line.strip(" \n") + "\n" for line in lines)
    return csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)


def _find_header(path: Path, top: list[str], options: Options) -> tuple[str, list[str], int, int]:
    """Return the separator and header that fill most roles, and the header's row and last line."""
    candidates = []
    for separator in options.separator or _SEPARATORS:
        reader = _records(top, separator)
        try:
            for row, cells in enumerate(reader, 1):
                cells = [cell.strip() for cell in cells]
                # Only a row with words in it can be a header, and scoring a wide row is slow.
                if words := sum(cell[:1].isalpha() for cell in cells):
                    score = header_score(cells, options)
                    if score >= _NEEDED_ROLES and separator != " ":
                        return separator, cells, row, reader.line_num
                    if separator == " " and score < 3:
                        continue
                    # A title may well mention the columns' names between spaces.
                    rank = (score >= 3 and separator != " ", score if score > 1 else 0, words, -row)
                    candidates.append((rank, (separator, cells, row, reader.line_num)))
        except csv.Error:
            continue
    if not candidates:
        raise UsageError(
            f"{path} has no header in its first {_HEADER_WITHIN} lines. Start it with a row such "
            "as traj,step,o:x,a:action,r:reward."
        )
    return max(candidates, key=lambda candidate: candidate[0])[1]


def _parse_regular(
    text: str, separator: str, width: int, wanted: list[int]
) -> dict[int, pa.Array] | None:
    """Parse with Arrow, which is fast. Return None for what only `_parse_irregular` can do."""
    if separator == " " or ('"' in text and (text.count('"') % 2 or f'{separator} "' in text)):
        return None
    encoded, names = text.encode(), [str(column) for column in wanted]
    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(encoded),
            pyarrow.csv.ReadOptions(
                column_names=list(map(str, range(width))),
                block_size=len(encoded) + 1,
                use_threads=False,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                include_columns=names,
                null_values=[""],
                strings_can_be_null=True,
                check_utf8=False,
            ),
        )
    except pa.ArrowInvalid:
        return None
    return {column: table[str(column)].combine_chunks() for column in wanted}


def _parse_irregular(
    text: str, rest: IO[str], separator: str, width: int, name: str, first_row: int
) -> list[list[str]]:
    """Parse rows of unequal length. A quoted cell may run on into `rest`."""
    lines = io.StringIO(text).readlines()
    reader = _records(itertools.chain(lines, rest), separator, strict=True)
    records: list[list[str]] = []
    while reader.line_num < len(lines):
        row = first_row + len(records)
        try:
            cells = next(reader)
        except csv.Error as error:
            raise UsageError(
                f"{name}, row {row}: a quotation mark is not closed at the end of its cell "
                f"({error}). Close or remove it."
            ) from None
        if "".join(cells[width:]).strip():
            raise UsageError(
                f"{name}, row {row}: {len(cells)} cells, but the header has {width}. Name every "
                f"column, and put quotes around any cell with {separator!r} in it."
            )
        records.append(cells + [""] * (width - len(cells)))
    return records
