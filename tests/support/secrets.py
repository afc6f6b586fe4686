"""Dummy credentials, and all the places where one could be stored."""

import duckdb

KEY, OTHER_KEY = "plain0dummy0credential0one", "plain0dummy0credential0two"
SHAPED = "sk-proj-" + "a1B2" * 12


def stored_text(folder):
    """Every file's bytes, and every decoded column."""
    files = [path for path in folder.rglob("*") if path.is_file()]
    texts = [path.read_bytes().decode("latin-1") for path in files]
    for path in files:
        if path.suffix == ".duckdb":
            with duckdb.connect(path, read_only=True) as connection:
                texts.append(repr(connection.sql("from spans").fetchall()))
    return "".join(texts)
