"""Refusing SQL that could do more than read tables.

Spark already runs commands and folds constants while it analyses a statement, so the check reads the parser's plan.
It lists the operators that are known only to read, and refuses all others, at any depth.
"""

import re
from collections.abc import Iterator
from typing import Any

from py4j.java_gateway import JavaObject
from pyspark.sql import SparkSession

from relcascade.errors import UserError

_READING_OPERATORS = re.compile(
    r"""(Show|Describe)\w+ | CurrentNamespace\$
    | Aggregate | Distinct | Except | Filter | Generate | Intersect | (Lateral)?Join | (Global|Local)Limit | LimitAll
    | Offset | PipeOperator | Pivot | Project | RepartitionByExpression | Sample | Sort | SubqueryAlias | Union
    | Unpivot | WithWindowDefinition | (Local|OneRow)Relation | RelationTimeTravel | (Resolved|Unresolved)InlineTable
    | Unresolved(Relation | Having | Hint | With | SubqueryColumnAliases | TableValuedFunction | TVFAliases)
    | Unresolved(Table | View | TableOrView | Identifier | Namespace | FunctionName | Procedure)""",
    re.VERBOSE,
)
_CALLS = ("UnresolvedFunction", "UnresolvedGenerator", "UnresolvedTableValuedFunction")
# The classes of the built-in functions that call Java methods, or that may open a schema file which their input names.
_UNSAFE_FUNCTIONS = re.compile("Reflect|Xml|XPath|Avro|Protobuf")
_KINDS = {
    "operator": "org.apache.spark.sql.catalyst.plans.logical.LogicalPlan",
    "collection": "scala.collection.Iterable",
    "record": "scala.Product",
    "closure": "scala.Function1",
    "closure of two": "scala.Function2",
}


def require_read_only(spark: SparkSession, sql: str) -> None:
    state = spark._jsparkSession.sessionState()
    for node, name, kind in _walk(spark, state.sqlParser().parsePlan(sql)):
        # What this refers to is decided only later, during analysis.
        if kind.startswith("closure") or name.endswith("WithUnresolvedIdentifier"):
            raise _refusal("it can't check a name inside IDENTIFIER(). Write the name itself.")
        if kind == "operator" and not _READING_OPERATORS.fullmatch(name):
            raise _refusal(f"this statement holds a {name}. Give it a SELECT, SHOW or DESCRIBE that runs no program.")
        if name in _CALLS:
            _require_safe_function(spark, node)


def _require_safe_function(spark: SparkSession, call: JavaObject) -> None:
    jvm: Any = spark._jvm
    catalyst, name = jvm.org.apache.spark.sql.catalyst, call.productElement(0)
    name = name.unquotedString() if name.getClass().getSimpleName() == "FunctionIdentifier" else name.mkString(".")
    for registry in (catalyst.analysis.FunctionRegistry, catalyst.analysis.TableFunctionRegistry):
        found = registry.builtin().lookupFunction(catalyst.FunctionIdentifier(name))
        if found.isDefined():
            if _UNSAFE_FUNCTIONS.search(found.get().getClassName()):
                raise _refusal(f"the function {name} can reach beyond the tables. Leave it out.")
            return
    raise _refusal(f"it calls only Spark's built-in functions. {name} is not one: SHOW FUNCTIONS lists them.")


def _walk(spark: SparkSession, plan: JavaObject) -> Iterator[tuple[JavaObject, str, str]]:
    """Every object in the plan, with its class's name and its kind.

    It follows every field, because Spark's own traversals leave out CTEs and the queries inside commands.
    """
    jvm: Any = spark._jvm
    bases = {kind: jvm.java.lang.Class.forName(name) for kind, name in _KINDS.items()}
    kinds: dict[str, str] = {}
    pending = [plan]
    while pending:
        node = pending.pop()
        if not isinstance(node, JavaObject):
            continue
        name = node.getClass().getName()
        if name not in kinds:
            kinds[name] = next((kind for kind, base in bases.items() if base.isInstance(node)), "value")
        yield node, name.rpartition(".")[2], kinds[name]
        if kinds[name] == "collection":
            items = node.iterator()
            while items.hasNext():
                pending.append(items.next())
        elif kinds[name] in ("operator", "record") and not name.endswith(".Literal"):
            pending.extend(map(node.productElement, range(node.productArity())))


def _refusal(reason: str) -> UserError:
    return UserError(f"`relcascade sql` only reads, and {reason}")
