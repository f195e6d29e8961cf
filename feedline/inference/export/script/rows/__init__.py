"""The parts that read rows: from a CSV file, from JSON lines, or from Python."""

from feedline.inference.export.script.rows.reading import Row, as_text_or_float, is_table, read_rows

__all__ = ["Row", "as_text_or_float", "is_table", "read_rows"]
