"""Opening a CSV file, and reporting its errors."""

import csv
import sys
from collections.abc import Callable
from pathlib import Path
from typing import TextIO

from ledgerhook.processor.base.errors import InvalidRequestError, SetupError
from ledgerhook.processor.infrastructure.csv_input.table import ParsedTable


def read_csv_file[T: ParsedTable](
    path: Path, encoding: str, parse_file: Callable[[TextIO], T]
) -> T:
    try:
        with path.open(encoding=encoding, newline="") as file:
            table = parse_file(file)
    except UnicodeError:
        reason = f"is not {encoding} text. Save it as CSV in UTF-8, or give --encoding."
    except OSError as error:
        reason = str(error.strerror)
    except (LookupError, csv.Error, InvalidRequestError) as error:
        reason = str(error)
    else:
        if table.ignored_columns:
            print(f"Ignoring the columns {', '.join(table.ignored_columns)}.", file=sys.stderr)
        return table
    raise SetupError(f"{path}: {reason}")


def raise_for_errors(errors: list[tuple[int, str]], outcome: str) -> None:
    for line_number, cause in sorted(errors):
        print(f"line {line_number}: {cause}", file=sys.stderr)
    if errors:
        raise SetupError(f"{len(errors):,} error{'s' * (len(errors) > 1)}. {outcome}")
