"""The Arrow types of the declared columns."""

from collections.abc import Sequence

import pyarrow as pa

from relcascade.tables.table import SLICE_SHARES, Table

_SHARE = pa.struct([("slice", pa.string()), ("slice_value", pa.string()), ("share", pa.float64())])
_TYPES = {"int": pa.int32(), "bigint": pa.int64(), "timestamp": pa.timestamp("us", "UTC"), "date": pa.date32()}


def _arrow_type(name: str) -> pa.DataType:
    if name == SLICE_SHARES.type:
        return pa.list_(_SHARE)
    kind, _, inner = name.removesuffix(">").partition("<")
    if inner:
        return (pa.list_ if kind == "array" else pa.map_)(*map(_arrow_type, inner.split(",")))
    return _TYPES.get(name) or pa.type_for_alias(name)


def arrow_schema(table: Table, columns: Sequence[str] = ()) -> pa.Schema:
    """The schema of the named columns, or of all."""
    return pa.schema({name: _arrow_type(table.types[name]) for name in columns or table.types})
