"""Workbooks as tables: xlsx, xlsm, xlsb, xls and ods."""
