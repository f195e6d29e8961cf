"""What is known of a sheet before its cells are loaded."""

import re
from dataclasses import dataclass, field

#: A row and a column, both from 0.
Place = tuple[int, int]
#: The first and the last place of a rectangle.
Area = tuple[Place, Place]


@dataclass
class SheetFacts:
    #: The rows and columns from A1 to the last cells that are filled.
    height: int = 0
    width: int = 0
    filled: int = 0
    #: Of the texts that are stored once and stand in many cells, as often as they stand there.
    repeated_characters: int = 0
    #: The formulas that were saved without their values.
    unsaved: list[Place] = field(default_factory=list)
    #: The count of digits of each number whose format shows leading zeros, as 00000 does.
    padded: dict[Place, int] = field(default_factory=dict)
    #: The values that calamine would take for others: true and false, and None for an error.
    corrected: dict[Place, bool | None] = field(default_factory=dict)
    #: The merged cells, where calamine cannot give them.
    merged: list[Area] = field(default_factory=list)


def padded_digits(number_format: str) -> int:
    """5 for the format 00000, and 0 for one that shows no leading zeros."""
    match = re.fullmatch(r"(0{2,30})(;@)?", number_format)
    return len(match[1]) if match else 0


def column_letters(column: int) -> str:
    above, letter = divmod(column, 26)
    return (column_letters(above - 1) if above else "") + chr(ord("A") + letter)


def column_of(letters: str) -> int:
    number = 0
    for letter in letters:
        number = 26 * number + ord(letter) - ord("A") + 1
    return number - 1


def cell_name(row: int, column: int) -> str:
    return f"{column_letters(column)}{row + 1}"
