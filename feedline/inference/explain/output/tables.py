"""The findings as the rows of CSV files."""

from typing import Any

from feedline.inference.explain.findings import Findings

IMPORTANCE, CONTRIBUTIONS, PICTURE_LIST = "importance.csv", "contributions.csv", "heatmaps.csv"
WORDS, TOP_WORDS = "words.csv", "top_words.csv"


def tables_of(findings: Findings) -> dict[str, list[list[Any]]]:
    """By each file's name, its header and its rows."""
    tables = {}
    if findings.columns:
        tables[IMPORTANCE] = _with_header(_importance_rows(findings))
        tables[CONTRIBUTIONS] = _with_header(_contribution_rows(findings))
    further = {
        PICTURE_LIST: _picture_rows(findings),
        WORDS: _word_rows(findings),
        TOP_WORDS: _top_word_rows(findings),
    }
    return tables | {name: _with_header(rows) for name, rows in further.items() if rows}


def _with_header(rows: list[dict[str, Any]]) -> list[list[Any]]:
    """A column that is None throughout is left out."""
    header = [name for name in rows[0] if any(row[name] is not None for row in rows)]
    return [header, *([_digits(row[name]) for name in header] for row in rows)]


def _digits(value: Any) -> Any:
    return f"{value:.12g}" if isinstance(value, float) else value


def _importance_rows(findings: Findings) -> list[dict[str, Any]]:
    ranked = {row.column: row for row in findings.ranking()}
    sizes = findings.sensitivities
    others = [column for column in sizes if column not in ranked]
    others.sort(key=lambda column: -sizes[column])
    measure = findings.score_name if findings.has_score else "mean_contribution"
    rows = []
    for column in [*ranked, *others]:
        row = ranked.get(column)
        rows.append(
            {
                "column": column.name,
                "importance": row and row.importance,
                "spread": row and row.spread,
                "measure": row and measure,
                "mean_contribution": row and row.mean_contribution,
                "sensitivity": sizes.get(column),
                "input": _input_name(findings, column.input),
            }
        )
    return rows


def _contribution_rows(findings: Findings) -> list[dict[str, Any]]:
    assert findings.columns
    return [
        {
            **dict(zip(findings.key_columns, account.keys, strict=True)),
            "fold": sample.fold,
            "answer": account.answer,
            "base": account.base,
            "prediction": account.prediction,
            "column": findings.columns.all[index].name,
            "value": sample.cells[index].text,
            "contribution": float(account.contributions[index]),
            "input": _input_name(findings, findings.columns.all[index].input),
        }
        for sample in findings.samples
        for account in sample.accounts
        for index in (-abs(account.contributions)).argsort(kind="stable").tolist()
    ]


def _picture_rows(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "id": sample.id,
            "fold": sample.fold,
            "prediction": sample.prediction,
            "target": sample.target or None,
            "answer": heat_map.answer,
            "method": heat_map.method,
            "heatmap": heat_map.file,
            "input": heat_map.input if len(findings.input_names) > 1 else None,
        }
        for sample in findings.samples
        for heat_map in sample.heat_maps
    ]


def _word_rows(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "id": sample.id,
            "fold": sample.fold,
            "answer": text.answer,
            "word": text.text[slice(*word.spans[0])],
            "start": word.spans[0][0],
            "count": len(word.spans),
            "effect": word.effect,
            "input": text.input if len(findings.input_names) > 1 else None,
        }
        for sample in findings.samples
        for text in sample.texts
        for word in sorted(text.words, key=lambda word: -abs(word.effect))
    ]


def _top_word_rows(findings: Findings) -> list[dict[str, Any]]:
    return [
        {
            "speaks_for": heading,
            "word": word.text,
            "effect": word.effect,
            "samples": word.samples,
            "input": name if len(findings.input_names) > 1 else None,
        }
        for (heading, name), words in findings.top_words.items()
        for word in words
    ]


def _input_name(findings: Findings, number: int) -> str | None:
    return findings.input_names[number] if len(findings.input_names) > 1 else None
