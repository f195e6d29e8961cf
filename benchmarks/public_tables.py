"""The tables on which the defaults are measured, each as a DataFrame with its target."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd
import pyarrow as pa
from sklearn import datasets

from benchmarks.workbench import PUBLIC
from feedline.config.compose import compose
from feedline.data.formats import open_table
from feedline.data.formats.tables.table_file import unparsed_cells

#: The file, its delimiter and its target. The files of `small_tables` have no header.
_FILES = {
    "penguins": ("penguins/penguins.csv", ",", "species"),
    "penguins, raw": ("penguins/penguins_raw.csv", ",", "Species"),
    "telco": ("telco_churn/Telco-Customer-Churn.csv", ",", "Churn"),
    "bank": ("bank_marketing/bank.csv", ";", "y"),
    "red wine": ("wine_quality/winequality-red.csv", ";", "quality"),
    "white wine": ("wine_quality/winequality-white.csv", ";", "quality"),
    "ultrasound": ("breast_ultrasound/cases.csv", ",", "Classification"),
    "ultrasound, findings": ("breast_ultrasound/cases_with_findings.csv", ",", "Classification"),
    "clothing": ("clothing/reviews.csv", ",", "Recommended IND"),
}
_MISSING = ["", " ", "?", "NA", "not available"]
#: These give the target away, or are no table columns.
_LEFT_OUT = ["Rating", "image", "Y2"]
_REGRESSIONS = {"red wine", "white wine", "auto_imports", "energy", "diabetes", "linnerud"}


@dataclass(frozen=True)
class Table:
    name: str
    frame: pd.DataFrame
    target: str

    @property
    def is_regression(self) -> bool:
        return self.name in _REGRESSIONS


def halves() -> dict[str, list[Table]]:
    """In the order of their size, the tables go to each half in turn."""
    tables = sorted(_tables(), key=lambda table: (-len(table.frame), table.name))
    return {"held out": tables[::2], "tuned on": tables[1::2]}


def _tables() -> Iterator[Table]:
    for name, (file, delimiter, target) in _FILES.items():
        frame = pd.read_csv(PUBLIC / file, sep=delimiter, na_values=_MISSING)
        yield Table(name, frame.drop(columns=_LEFT_OUT, errors="ignore"), target)
    for path in (PUBLIC / "small_tables").glob("*.csv"):
        frame = pd.read_csv(path, header=None, na_values=_MISSING).add_prefix("column ")
        yield Table(path.stem, frame, frame.columns[-1])
    energy = _read_workbook(PUBLIC / "xlsx_energy/ENB2012_data.xlsx")
    yield Table("energy", energy.drop(columns=_LEFT_OUT, errors="ignore"), "Y1")
    for name in ("iris", "wine", "breast_cancer", "digits", "diabetes"):
        yield Table(name, getattr(datasets, f"load_{name}")(as_frame=True).frame, "target")
    linnerud = datasets.load_linnerud(as_frame=True).frame
    yield Table("linnerud", linnerud.drop(columns=["Weight", "Pulse"]), "Waist")


def _read_workbook(path: Path) -> pd.DataFrame:
    """For a sheet that holds only numbers."""
    table = open_table(path, compose(["dataset=excel"]).config.dataset)
    pieces = [pa.table(cells.columns).to_pandas() for cells in unparsed_cells(table, table.names)]
    return pd.concat(pieces, ignore_index=True).apply(pd.to_numeric)
