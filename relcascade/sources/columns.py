"""Finding a column by the name that a setting gives, and reading it as text."""

from typing import NamedTuple

from pyspark.sql import Column
from pyspark.sql import functions as F
from pyspark.sql import types as T

from relcascade.names import fold

# Spark puts the text of a line that it can't parse in this column, which is null in every other row.
MALFORMED = "_corrupt_record"


class Field(NamedTuple):
    column: Column
    kind: T.DataType

    @property
    def is_array(self) -> bool:
        return isinstance(self.kind, T.ArrayType)

    def text(self) -> Column:
        """Joins an array's elements with commas. An empty array gives null."""
        if self.is_array:
            texts = F.transform(self.column, lambda each: Field(each, element_type(self.kind)).text())
            return F.nullif(F.array_join(texts, ", "), F.lit(""))
        if isinstance(self.kind, T.FractionalType):  # An id stored as 123.0 is the id 123.
            whole = self.column.try_cast("decimal(38,0)")
            return F.when(whole == self.column, whole.cast("string")).otherwise(self.column.cast("string"))
        return self.column.cast("string")


def element_type(kind: T.DataType) -> T.DataType:
    return kind.elementType if isinstance(kind, T.ArrayType) else kind


def quoted(name: str) -> Column:
    return F.col("`" + name.replace("`", "``") + "`")


def trimmed(text: Column) -> Column:
    """Blank text becomes null."""
    return F.nullif(F.trim(text), F.lit(""))


def as_map(columns: dict[str, Column], value_type: str) -> Column:
    entries = [part for name, column in columns.items() for part in (F.lit(name), column.try_cast(value_type))]
    return F.create_map(*entries).cast(f"map<string,{value_type}>")


def _children(kind: T.DataType) -> dict[str, T.DataType]:
    """The names and types of the fields in a schema, a struct or an array of structs."""
    fields = struct.fields if isinstance(struct := element_type(kind), T.StructType) else []
    return {each.name: each.dataType for each in fields if each.name != MALFORMED}


def find(name: str, kind: T.DataType, parent: Column | None = None) -> Field | None:
    """Ignores case and spacing. A dot selects from a struct or a map, unless it is part of a column's own name."""
    if isinstance(kind, T.MapType) and parent is not None:
        return Field(F.try_element_at(parent, F.lit(name).try_cast(kind.keyType)), kind.valueType)
    children, parts = _children(kind), name.split(".")
    for length in range(len(parts), 0, -1):
        head, rest = ".".join(parts[:length]), ".".join(parts[length:])
        matches = [child for child in children if fold(child) == fold(head)]
        for child in sorted(matches, key=lambda child: child.lower() != head.lower()):
            column = quoted(child) if parent is None else parent.getField(child)
            # A field of an array of structs is itself an array.
            child_kind = T.ArrayType(children[child]) if isinstance(kind, T.ArrayType) else children[child]
            if found := find(rest, child_kind, column) if rest else Field(column, child_kind):
                return found
    return None


def leaf_names(kind: T.DataType, prefix: str = "") -> list[str]:
    """The dotted names of everything in `kind` that can be read as text."""
    if not isinstance(inner := element_type(kind), T.StructType):
        return [f"{prefix}.KEY" if isinstance(inner, T.MapType) else prefix]
    dot = f"{prefix}." if prefix else ""
    return [leaf for name, child in _children(kind).items() for leaf in leaf_names(child, dot + name)]
