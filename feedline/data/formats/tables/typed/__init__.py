"""Tables whose columns have types: Parquet, Feather, SQLite and DataFrames."""
