"""DuckDB's SQL as Spark's, so that views and reports are written once."""

from spanreel_analytics.traces import QueryError
from spanreel_instrumentation.errors import needs_extra

with needs_extra("spark"):
    import sqlglot
    from sqlglot import exp
    from sqlglot.errors import ErrorLevel, ParseError, SqlglotError


def to_spark(sql: str) -> list[str]:
    """One string for each statement."""
    try:
        statements = [
            _written(tree.transform(_adapt))
            for tree in sqlglot.parse(sql, "duckdb")
            if tree and not isinstance(tree, exp.Semicolon)
        ]
    except ParseError as error:
        place = error.errors[0] if error.errors else {}
        raise QueryError(
            f"Can't read the query near {place.get('highlight')!r}: {place.get('description') or error}"
        ) from None
    except SqlglotError as error:
        raise QueryError(f"Can't translate the query for Spark: {error}") from None
    if not statements:
        raise QueryError("The query is empty.")
    return statements


def _written(statement: exp.Expr) -> str:
    # For Hive's sake sqlglot lifts every nested WITH to a root statement's top, where their names may clash.
    statement.parent = exp.Paren()
    return statement.sql("spark", copy=False, comments=False, unsupported_level=ErrorLevel.RAISE)


def _adapt(node: exp.Expr) -> exp.Expr:
    """What sqlglot leaves in a form that Spark refuses, or reads otherwise."""
    if isinstance(node, exp.PercentileCont) and node.expression:
        return exp.Anonymous(this="percentile", expressions=[node.this.transform(_adapt), node.expression])
    if isinstance(node, exp.Bracket) and node.args.get("source_offset") == 1:  # Spark's [] counts from 0
        operands = [each.transform(_adapt) for each in (node.this, *node.expressions)]
        if not operands[1].is_string:
            return exp.Anonymous(this="try_element_at", expressions=operands)
    if isinstance(node, exp.Alias) and node.alias == "batch" and node.this.name.lower() == "hash":
        # Spark's hash has 32 bits and skips NULL, so unlike calls would share a batch.
        parts = [each.transform(_adapt) for each in node.this.expressions]
        return exp.alias_(exp.Anonymous(this="struct", expressions=parts), "batch")
    if isinstance(node, exp.TryCast) and node.is_type("json"):
        # Spark reads JSON from text, and bad JSON as NULL.
        return node.this.transform(_adapt)  # type: ignore[no-any-return]
    if isinstance(node, exp.JSONExtract) and node.expression.sql("duckdb") == "'$[*]'":  # Spark's gives text
        list_type = exp.Literal.string("array<string>")
        return exp.Anonymous(this="from_json", expressions=[node.this.transform(_adapt), list_type])
    if isinstance(node, exp.CTE):  # [NOT] MATERIALIZED is only a hint to DuckDB's planner
        node.set("materialized", None)
    return node
