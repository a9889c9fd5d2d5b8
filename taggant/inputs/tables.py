"""CSV files as spreadsheets and people save them."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from taggant import limits
from taggant.errors import InvalidInput, TooLarge

from .labels import plain

Row = tuple[int, list[str]]
# A header is looked for under at most this many title rows.
TITLE_ROWS = 20
# Added as a last row. A quote that is never closed swallows it.
END = "end"


@dataclass(frozen=True)
class Table:
    # Each row's line number, and its cells under the wanted columns.
    rows: list[Row]
    header: list[str]
    # The heading that was taken for each wanted column that is there.
    headings: dict[str, str]


def read_table(
    data: bytes,
    name: str,
    columns: Mapping[str, Sequence[str]],
    may_be_empty: Sequence[str] = (),
    optional: Sequence[str] = (),
) -> Table:
    """`columns` gives the headings that each may have, the surest first. An optional one may be empty or absent."""
    if len(data) > limits.TABLE_BYTES:
        raise TooLarge(f"{name} is larger than {limits.TABLE_BYTES // limits.MIB} MiB")
    try:
        text = unicodedata.normalize("NFC", data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InvalidInput(f'{name}, line {line}: this is not UTF-8; save the file as "CSV UTF-8"') from None

    needed = {column: headings for column, headings in columns.items() if column not in optional}
    readings = [reading for delimiter in ",;\t|" if (reading := _under_header(text, delimiter, needed, name))]
    if not readings:
        wanted = " and ".join(repr(headings[0]) for headings in needed.values())
        raise InvalidInput(f"{name}, line 1: there is no header row with {wanted}")
    header, rows = max(readings, key=lambda reading: len(reading[0]))
    places = _places(header, columns)
    last_line, last = rows.pop() if rows else (1, [])
    if last != [END]:
        raise InvalidInput(f"{name}, line {last_line}: a quote is never closed")
    table = []
    for line, cells in rows:
        if cells == header:
            continue
        if any(cells[len(header) :]):
            raise InvalidInput(f"{name}, line {line}: more cells than headings; quote a cell that holds a separator")
        wanted_cells = [cells[place] if 0 <= place < len(cells) else "" for place in places]
        for column, cell in zip(columns, wanted_cells, strict=True):
            if len(cell.splitlines()) != 1 and (cell or column not in (*may_be_empty, *optional)):
                problem = "runs over several lines; check its quotes" if cell else "is empty"
                raise InvalidInput(f"{name}, line {line}: the {column} {problem}")
        table.append((line, wanted_cells))
    if not table:
        raise InvalidInput(f"{name} has no rows under its header")
    headings = {column: plain(header[place]) for column, place in zip(columns, places, strict=True) if place >= 0}
    return Table(table, header, headings)


def _places(header: list[str], columns: Mapping[str, Sequence[str]]) -> list[int]:
    headings = [plain(cell) for cell in header]
    return [next((headings.index(each) for each in known if each in headings), -1) for known in columns.values()]


def _under_header(
    text: str, delimiter: str, columns: Mapping[str, Sequence[str]], name: str
) -> tuple[list[str], list[Row]] | None:
    reader = csv.reader(io.StringIO(f"{text}\n{END}", newline=""), delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 1
    try:
        for row in reader:
            if any(cells := [cell.strip() for cell in row]):
                rows.append((line, cells))
            line = reader.line_num + 1
    except csv.Error as error:
        raise InvalidInput(f"{name}, line {line}: {error}") from None
    found = [
        (cells, rows[position + 1 :])
        for position, (_, cells) in enumerate(rows[:TITLE_ROWS])
        if -1 not in _places(cells, columns)
    ]
    # A title can read like a heading, but it fills one cell.
    return max(found[:2], key=lambda each: min(2, sum(map(bool, each[0]))), default=None)


def as_csv(rows: Iterable[dict[str, Any]]) -> bytes:
    """For spreadsheets, which would run a cell that begins like a formula."""
    file, table = io.StringIO(), list(rows)
    writer = csv.writer(file, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerows([list(row) for row in table[:1]])
    for row in table:
        writer.writerow(f"'{c}" if isinstance(c, str) and c.startswith(tuple("=+-@\t\r")) else c for c in row.values())
    return file.getvalue().encode("utf-8-sig")
