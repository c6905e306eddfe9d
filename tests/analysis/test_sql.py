import io
import json

import pandas as pd
import pytest

from relcascade.analysis.sql import print_query
from relcascade.analysis.sql_guard import require_read_only
from relcascade.errors import UserError
from relcascade.formats.rows import Format
from tests.kit import make_settings

# The program and the method would each create something at {path}.
PROGRAM = "SELECT TRANSFORM(id) USING 'touch {path}' AS x FROM range(1)"
METHOD = "'org.apache.spark.util.Utils', 'createDirectory', '{path}', 'made'"
QUERIES = [
    PROGRAM,
    "MAP id USING 'touch {path}' AS x FROM range(1)",
    "FROM range(1) REDUCE id USING 'touch {path}' AS x",
    f"FROM range(1) |> UNION ALL ({PROGRAM})",
    *(f"SELECT {name}({METHOD})" for name in ("reflect", "JAVA_METHOD", "`try_reflect`", "IDENTIFIER('reflect')")),
    f"SELECT IDENTIFIER('ref' || 'lect')({METHOD})",
    f"FROM range(1) |> EXTEND reflect({METHOD}) AS x",
    f"SELECT transform(array(1), n -> reflect({METHOD}))",
    f"SELECT * FROM range(1) LATERAL VIEW explode(array(reflect({METHOD}))) AS x",
    f"SELECT * FROM range(length(reflect({METHOD})))",
    f"SELECT * FROM IDENTIFIER(reflect({METHOD}))",
    f"SELECT * FROM labels TIMESTAMP AS OF reflect({METHOD})",
    f"SELECT count(*) OVER w FROM range(1) WINDOW w AS (ORDER BY reflect({METHOD}))",
    f"SELECT /*+ REPARTITION(reflect({METHOD})) */ 1",
    f"VALUES (reflect({METHOD}))",
]
PLACES = [
    "SELECT * FROM ({})",
    "WITH t AS ({}) SELECT * FROM t",
    "SELECT CASE WHEN EXISTS ({}) THEN 1 END",
    "DESCRIBE QUERY {}",
]
STATEMENTS = [
    "INSERT OVERWRITE DIRECTORY '{path}' USING csv SELECT 1",
    "WITH t AS (SELECT 1) INSERT OVERWRITE DIRECTORY '{path}' USING csv SELECT * FROM t",
    f'EXECUTE IMMEDIATE "{PROGRAM}"',
    f"BEGIN {PROGRAM}; END",
    f"EXPLAIN {PROGRAM}",
    f"CACHE TABLE t AS {PROGRAM}",
    "CALL relcascade.system.expire_snapshots('labels')",
    "SET spark.sql.runSQLOnFiles = true",
    "SELECT from_xml('<a/>', 'a int', map('rowValidationXSDPath', '{path}'))",
    "SELECT xpath_string('<a/>', 'a')",
    "SELECT spark_catalog.default.own_function(1)",
]
READS = [
    "SELECT 'reflect(1)' AS reflect, transform(array(1), n -> n + 1) AS `TRANSFORM` -- USING 'a program'",
    "SELECT DISTINCT a FROM t TABLESAMPLE (5 PERCENT) JOIN u USING (a) WHERE a IN (1) ORDER BY a LIMIT 1 OFFSET 1",
    "SELECT a, count(*), grouping(a) FROM t GROUP BY ROLLUP (a) HAVING max(b) > (SELECT 1)",
    "WITH RECURSIVE r(n) AS (VALUES (1) UNION ALL SELECT n + 1 FROM r WHERE n < 3) SELECT * FROM r",
    "SELECT /*+ BROADCAST(t) */ rank() OVER w FROM t, LATERAL (SELECT 1) AS l(x) WINDOW w AS (ORDER BY a)",
    "TABLE t UNION TABLE u EXCEPT TABLE v INTERSECT SELECT * FROM explode(array(1)) AS e(x) DISTRIBUTE BY a",
    "SELECT * FROM t PIVOT (sum(a) FOR b IN (1, 2))",
    "SELECT * FROM t UNPIVOT (v FOR k IN (a, b))",
    "SELECT * EXCEPT (a) FROM t VERSION AS OF 1 LATERAL VIEW explode(b) AS c LIMIT ALL",
    "FROM t |> WHERE a LIKE 'x' |> SET a = 1 |> DROP b |> AGGREGATE count(*) GROUP BY a |> AS u",
    "SELECT a BETWEEN 1 AND 2, trim(BOTH 'x' FROM b), extract(YEAR FROM c), current_date, d[0].e, f:g::int FROM t",
    "SELECT substring(a FROM 1), position('a' IN b), timestampadd(DAY, 1, c), a || b, first(a IGNORE NULLS) FROM t",
    "SELECT percentile_cont(0.5) WITHIN GROUP (ORDER BY a), sum(a) FILTER (WHERE b), INTERVAL 1 DAY FROM t",
    "SELECT * FROM labels, VALUES (abs(1)) AS v(a)",
    *(f"SHOW {what}" for what in ("TABLES", "NAMESPACES", "FUNCTIONS", "COLUMNS IN t", "CREATE TABLE t", "VIEWS")),
    *(f"SHOW {what}" for what in ("TBLPROPERTIES t", "PARTITIONS t", "CATALOGS", "TABLE EXTENDED LIKE 't'")),
    *(f"DESCRIBE {what}" for what in ("t", "EXTENDED t a", "FUNCTION reflect", "QUERY SELECT 1", "NAMESPACE n")),
]


def rows(warehouse, sql):
    print_query(warehouse, sql, Format.json, out := io.StringIO())
    return json.loads(out.getvalue())


def test_sql_runs_no_program_and_no_java_method_wherever_it_hides(warehouse, tmp_path):
    path = tmp_path / "touched"
    nested = [place.replace("{}", query) for place in PLACES for query in (PROGRAM, f"SELECT reflect({METHOD})")]
    for sql in (*QUERIES, *nested, *STATEMENTS):
        with pytest.raises(UserError, match="only reads"):
            rows(warehouse, sql.format(path=path))
    assert not path.exists()
    warehouse.spark.sql(PROGRAM.format(path=path).replace("'touch", "'cat; touch")).collect()
    assert path.exists()  # So it was the check that stopped it.


def test_every_way_of_reading_passes_the_check(spark):
    refused = {}
    for sql in READS:
        try:
            require_read_only(spark, sql)
        except UserError as error:
            refused[sql] = str(error)
    assert refused == {}


def test_sql_reads_no_file_by_its_path_though_a_source_may(warehouse, tmp_path):
    pd.DataFrame({"a": [1]}).to_parquet(tmp_path / "other.parquet")
    sql = f"SELECT * FROM parquet.`{tmp_path}/other.parquet`"
    with pytest.raises(UserError, match="The tables are"):
        rows(warehouse, sql)
    assert warehouse.spark.sql(sql).count() == 1


@pytest.mark.parametrize(("conf", "in_a_source"), [(False, "${system:file.separator}"), (True, "/")])
def test_variables_are_replaced_only_in_sources_and_only_on_request(new_warehouse, tmp_path, conf, in_a_source):
    sql = "SELECT '${system:file.separator}' AS text"
    settings = make_settings(tmp_path, spark={"conf": {"spark.sql.variable.substitute": True} if conf else {}})
    warehouse = new_warehouse(settings)
    assert rows(warehouse, sql) == [{"text": "${system:file.separator}"}]
    assert warehouse.spark.sql(sql).first()["text"] == in_a_source
