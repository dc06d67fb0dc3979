"""1D signals in the columns of a CSV file, as spreadsheets and instruments write them."""

import contextlib
import csv
import io
import re
from collections import Counter
from pathlib import Path

import numpy as np

from dawnsi.errors import InputError
from dawnsi.io.formats import picked
from dawnsi.io.signal import Signal, SpatialMetadata

_MAX_BYTES = 2**28
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-"}
_PLAIN = r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?"
_GROUPED = r"[-+]?[1-9]\d{0,2}([,' ]\d{3})+(\.\d*)?"
_NUMBER = re.compile(f"{_PLAIN}|{_GROUPED}")
_SWAP = str.maketrans(",.", ".,")
_TIDY = str.maketrans("−\xa0\u202f’", "-  '")
_UNGROUP = str.maketrans("", "", ",' ")
_COORDINATE = re.compile(
    r"(?i)(t|time\w*|zeit|temps|date|day|depth|position|wavelength|index)(\b|_)"
)
Row = tuple[int, list[str]]


def read(path: Path, key: str | None, split: str | None) -> Signal:
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is past the limit of 256 MB for text. Save it as npy.")
    text = path.read_text("utf-8-sig", errors="replace").translate(_TIDY)
    if "\0" in text:
        raise InputError(f"{path} is not UTF-8 text. Save it as CSV UTF-8.")
    rows = _rows(path, text)
    header, rows = _split_header(path, rows)
    comma = _has_decimal_comma(path, [cell for _, cells in rows for cell in cells])
    width = max(len(cells) for _, cells in rows)
    labelled = width > 1 and not _is_number(rows[0][1][0]) and rows[0][1][0].lower() not in _MISSING
    values = np.array([_numbers(path, line, cells, width, labelled, comma) for line, cells in rows])
    names = [*header, *[""] * width][:width]
    columns = [i for i in range(labelled, width) if not np.isnan(values[:, i]).all()]

    if len(rows) == 1 and not header:
        return Signal(str(path), values[0, columns], "X")
    if not header and not labelled and len(columns) > 4:
        return Signal(str(path), values[:, columns])
    leading = _coordinates(names, values, columns)
    if labelled:
        leading.insert(0, 0)
        with contextlib.suppress(ValueError):  # only ISO dates are understood
            values[:, 0] = np.array([cells[0] for _, cells in rows], "datetime64[ms]").astype(float)
    for column in leading:
        _check_steps(path, names[column], values[:, column], [line for line, _ in rows])
    columns = [i for i in columns if i not in leading]
    if key:
        columns = [names.index(picked(path, key, [name for name in names if name]))]
    if not columns:
        raise InputError(f"{path} has no values beside its column '{names[leading[0]]}'.")
    shown = [
        (
            names[i],
            [
                cells[i] if i < labelled else repr(float(x))
                for (_, cells), x in zip(rows, values[:, i], strict=True)
            ],
        )
        for i in leading
    ]
    metadata = SpatialMetadata(native={"table": (shown, [names[i] for i in columns])})
    if len(columns) == 1:
        return Signal(str(path), values[:, columns[0]], "X", metadata=metadata)
    return Signal(
        str(path), values[:, columns], "XS" if header or leading else None, metadata=metadata
    )


def _rows(path: Path, text: str) -> list[Row]:
    """The lines that hold something, with their numbers, cut at the file's delimiter."""
    lines = [x for x in text.splitlines() if x.strip() and not re.match(r"\s*(#(?!N/A)|sep=)", x)]
    if not lines:
        raise InputError(f"{path} holds no numbers.")
    sample = lines[len(lines) // 2 :][:200]
    found = (mark for mark in ";\t|," if 2 * sum(mark in line for line in sample) >= len(sample))
    delimiter = next(found, " ")
    if delimiter == "," and _commas_are_decimal(path, lines):
        delimiter = " "
    reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
    rows = []
    for cells in reader:
        comment = len(cells) > 0 and bool(re.match(r"#(?!N/A)|sep=", cells[0]))
        if cells == [""] and delimiter == " " and '""' in text:  # how pandas writes a lone NaN
            rows.append((reader.line_num, cells))
            continue
        cells = [cell.strip() for cell in cells]
        if delimiter == " ":
            cells = [cell for cell in cells if cell]
        if any(cells) and not comment:
            rows.append((reader.line_num, cells))
    return rows


def _commas_are_decimal(path: Path, lines: list[str]) -> bool:
    """Whether lines such as 12,5 hold one number each, and not two."""
    data = [line.strip() for line in lines if re.match(r"\s*[-+]?\d", line)]
    number = r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?"
    if not data or not all(re.fullmatch(rf"{number}( +{number})*", line) for line in data):
        return False
    header = lines[lines.index(next(x for x in lines if x.strip() == data[0])) - 1]
    if not re.match(r"\s*[-+]?\d", header) and not re.match(r"\s*[-+]?\d", lines[0]):
        return "," not in header
    if any("," not in line or re.search(r" |,0\d|-0,", line) for line in data):
        return True
    if len(set(np.diff([int(line.partition(",")[0]) for line in data])) - {0}) == 1 < len(data):
        return len({line.partition(",")[0] for line in data}) < len(data)
    raise InputError(
        f"In {path}, '{data[0]}' may be one number with a decimal comma, or two. Add a header line "
        "with one name for each column."
    )


def _is_number(cell: str) -> bool:
    return bool(_NUMBER.fullmatch(cell) or _NUMBER.fullmatch(cell.translate(_SWAP)))


def _split_header(path: Path, rows: list[Row]) -> tuple[list[str], list[Row]]:
    """The data starts at the first line that is shaped like most lines. The header is above it."""

    def form(cells: list[str]) -> tuple[bool, ...]:
        return tuple(_is_number(cell) or cell.lower() in _MISSING for cell in cells)

    numeric = Counter(form(cells) for _, cells in rows[:2000] if any(map(_is_number, cells)))
    if not numeric:
        raise InputError(f"{path} holds no column of numbers.")
    usual = numeric.most_common(1)[0][0]

    def is_data(cells: list[str]) -> bool:
        """A line that starts like the data is data, even if it has a bad cell further on."""
        alike = form(cells) == usual and any(map(_is_number, cells))
        starts = _is_number(cells[0]) if usual[0] else bool(re.match(r"\d+[-/.:]\d", cells[0]))
        return alike or (starts and len(cells) >= len(usual))

    start = next(i for i, (_, cells) in enumerate(rows) if is_data(cells))
    above = [cells for _, cells in rows[:start]]
    header = next(
        (x for x in above if len(x) == len(usual) and all(x[1:])), above[-1] if above else []
    )
    if len(usual) == 1 and above:
        header = [" ".join(above[-1])]
    # pandas names unnamed columns 0, 1, 2…, after an empty cell above its index or with none.
    first = rows[start][1]
    if not above and first[0] == "" and first[1:] == [str(i) for i in range(len(first) - 1)]:
        return first, rows[1:]
    return header, rows[start:]


def _has_decimal_comma(path: Path, cells: list[str]) -> bool:
    marked = [cell for cell in cells if "," in cell and _is_number(cell)]
    if any(not _NUMBER.fullmatch(cell) for cell in marked):
        return True
    if not marked or any(
        "." in cell and not _NUMBER.fullmatch(cell.translate(_SWAP)) and _is_number(cell)
        for cell in cells
    ):
        return False
    raise InputError(
        f"In {path}, '{marked[0]}' may have a decimal comma or a thousands separator. Save the "
        "numbers with a decimal point and no separators."
    )


def _numbers(
    path: Path, line: int, cells: list[str], width: int, labelled: bool, comma: bool
) -> list[float]:
    values = [np.nan] * width
    for index, cell in enumerate(cells[labelled:], start=labelled):
        text = cell.translate(_SWAP) if comma else cell
        if _NUMBER.fullmatch(text):
            values[index] = float(text.translate(_UNGROUP))
        elif cell.lower() not in _MISSING:
            raise InputError(
                f"{path}, line {line}: '{cell[:40]}' is not a number like the others. Mend it, or "
                "leave the cell empty if the value is missing."
            )
    if len(cells) < width and not np.isnan(values[len(cells) - 1]) and len(cells) == 1 < width - 1:
        raise InputError(f"{path}, line {line} has 1 of {width} values. Is the file cut short?")
    return values


def _coordinates(names: list[str], values: np.ndarray, columns: list[int]) -> list[int]:
    """Columns of time or place. They run one way; and have such a name, or come first and are
    even."""

    def is_coordinate(column: int) -> bool:
        steps = _steps(values[:, column])
        if len(steps) < 2 or not ((steps > 0).all() or (steps < 0).all()):
            return False
        even = np.mean(np.isclose(steps, np.median(steps), rtol=0.2, atol=0)) > 0.6
        named = _COORDINATE.match(names[column]) and (len(columns) > 1 or any(names[column + 1 :]))
        return bool(named or (column == 0 and len(columns) > 1 and even))

    return list(filter(is_coordinate, columns))


def _steps(column: np.ndarray) -> np.ndarray:
    (known,) = np.isfinite(column).nonzero()
    return np.diff(column[known]) / np.diff(known)


def _check_steps(path: Path, name: str, column: np.ndarray, lines: list[int]) -> None:
    steps = _steps(column)
    if len(steps) and np.ptp(steps) > 0.5 * abs(np.median(steps)):
        raise InputError(
            f"In {path}, the column '{name or 1}' looks like time or place, but its steps are "
            f"uneven after line {lines[abs(steps - np.median(steps)).argmax()]}. Resample the "
            "signal, or add the missing rows with empty values."
        )


def write(path: Path, array: np.ndarray, axes: str, metadata: SpatialMetadata) -> None:
    """One column for each signal and sample, after the input's coordinates."""
    if array.ndim > 2 and "Y" in axes:
        raise InputError("A CSV file holds 1D signals or one picture. Use --format npy.")
    leading, names = metadata.native.get("table", ([], []))
    values = array
    if "Y" not in axes:
        values = np.moveaxis(array, axes.index("X"), 0)
        values = values.reshape(len(values), -1)
    leading = [column for column in leading if len(column[1]) == len(values)]
    each = values.shape[1] // max(len(names), 1)
    if any(names) and each * len(names) == values.shape[1]:
        titles = [title for name in names for title in _numbered(name, each)]
    else:
        titles = _numbered(path.stem, values.shape[1])
    with path.open("w", encoding="utf-8", newline="") as file:
        table = csv.writer(file, delimiter="\t" if path.suffix == ".tsv" else ",")
        if "Y" not in axes:
            table.writerow(map(_as_text, [*(name for name, _ in leading), *titles]))
        for index, row in enumerate(values.astype(str).tolist()):
            table.writerow([*(_as_text(cells[index]) for _, cells in leading), *row])


def _numbered(name: str, count: int) -> list[str]:
    if count == 1:
        return [name]
    return [f"{name} {index}" for index in range(count)]


def _as_text(cell: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    if cell.startswith(("=", "+", "-", "@")) and not _is_number(cell):
        return "'" + cell
    return cell
