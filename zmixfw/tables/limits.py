"""Limits on what a file becomes. A few kilobytes of Parquet or xlsx can unpack to gigabytes."""

LIMITS = {
    "bytes": 2**28,
    "rows": 3 * 10**6,
    "columns": 20_000,
    "cells": 2 * 10**7,
    "characters in a row": 2**24,
    "bytes of unpacked text": 2**26,
    "XML elements": 5 * 10**6,
}


class TooLarge(ValueError):
    def __init__(self, unit: str) -> None:
        super().__init__(f"is too large: the limit is {LIMITS[unit]:,} {unit}. Use the Python API with Dask.")


def check(unit: str, count: int) -> None:
    if count > LIMITS[unit]:
        raise TooLarge(unit)


def check_shape(n_rows: int, n_columns: int) -> None:
    check("rows", n_rows)
    check("columns", n_columns)
    check("cells", n_rows * n_columns)
