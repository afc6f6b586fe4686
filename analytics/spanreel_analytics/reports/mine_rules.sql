-- Every rule is a bound on a number that each turn has. The bound is the furthest that passing runs go.
-- A model may ask for a tool with no name, which no rule can be about.
WITH tools AS (SELECT DISTINCT turn, tool FROM mined_calls WHERE regexp_matches(tool, '\S')),
turns AS (
    SELECT
        run_id, turn, failed, cut, answer, start_ns, end_ns,
        coalesce(called, []) AS called, coalesce(errors, 0) AS errors
    FROM mined_turns
    LEFT JOIN (
        SELECT run_id, turn, list(tool ORDER BY position) AS called, count_if(raised) AS errors
        FROM mined_calls
        GROUP BY ALL
    ) USING (run_id, turn)
),
-- Runs mostly repeat a few sequences of calls, so each is measured once.
sequences AS (SELECT turn, failed, called, count(*) AS runs FROM turns GROUP BY ALL),
positions AS (
    SELECT turn, position, min(tool) AS tool FROM mined_calls SEMI JOIN tools USING (turn, tool) WHERE NOT failed
    GROUP BY ALL HAVING count(DISTINCT tool) = 1
),
-- The text is NULL where it was not stored.
replies AS (
    SELECT run_id, start_ns, CASE WHEN payloads IS NOT NULL THEN coalesce(nullif(output_text, ''), array_to_string([
        part ->> 'content'
        FOR part IN json_extract(TRY_CAST(payloads ->> '$."gen_ai.output.messages"' AS JSON), '$[0].parts[*]')
        IF (part ->> 'type') = 'refusal'
    ], ''), '') END AS text
    FROM llm_usage
    WHERE operation IS DISTINCT FROM 'embeddings'
),
unanswered AS (
    SELECT turns.run_id, turn, arg_max_null(text, replies.start_ns) AS last_text
    FROM turns JOIN replies USING (run_id)
    WHERE answer IS NULL AND replies.start_ns BETWEEN turns.start_ns AND turns.end_ns
    GROUP BY ALL
),
arguments AS (
    SELECT
        run_id, turn, failed, tool, position, name, value::VARCHAR AS value,
        CASE json_type(value)
            WHEN 'VARCHAR' THEN 'string' WHEN 'BOOLEAN' THEN 'boolean' WHEN 'ARRAY' THEN 'array'
            WHEN 'OBJECT' THEN 'object' WHEN 'NULL' THEN 'null' ELSE coalesce(if(value IS NULL, 'null', NULL), 'number')
        END AS type
    FROM (
        SELECT *, unnest(json_keys(arguments)) AS name, unnest(json_extract(arguments, '$.*')) AS value
        FROM mined_calls SEMI JOIN tools USING (turn, tool)
    )
),
traits AS (
    SELECT
        run_id, turn, failed, tool, name,
        unnest(['argument_type', 'argument_value']) AS kind, unnest([type, coalesce(value, 'null')]) AS trait
    FROM arguments
),
usual AS (
    SELECT turn, tool, name, kind, min(trait) AS trait FROM traits WHERE NOT failed
    GROUP BY ALL HAVING count(DISTINCT trait) = 1 AND NOT contains(min(trait), 'REDACTED-')
),
measures AS (
    SELECT turn, failed, runs, 'count' AS kind, tool, NULL::VARCHAR AS name, NULL::VARCHAR AS trait,
        len([each FOR each IN called IF each = tool])::DOUBLE AS value, true AS applies
    FROM sequences JOIN tools USING (turn)
    UNION ALL
    SELECT turn, failed, runs, 'count', NULL, NULL, NULL, len(called), true
    FROM sequences WHERE turn IN (SELECT turn FROM tools GROUP BY turn HAVING count(*) > 1)
    UNION ALL
    SELECT turn, failed, runs, 'position', tool, position::VARCHAR, NULL,
        (called[position] IS DISTINCT FROM tool)::INTEGER, true
    FROM sequences JOIN positions USING (turn)
    UNION ALL
    SELECT turn, failed, runs, 'order', earlier.tool, later.tool, NULL,
        coalesce(list_position(called, later.tool) < coalesce(list_position(called, earlier.tool), 1e9), false)::INTEGER,
        list_contains(called, later.tool)
    FROM sequences JOIN tools AS earlier USING (turn) JOIN tools AS later USING (turn)
    WHERE earlier.tool <> later.tool
    UNION ALL
    SELECT turn, failed, 1, kind, tool, name, trait, calls - coalesce(fitting, 0), true
    FROM (SELECT run_id, turn, failed, tool, count(*) AS calls FROM mined_calls GROUP BY ALL)
    JOIN usual USING (turn, tool)
    LEFT JOIN (SELECT run_id, turn, tool, name, kind, trait, count(*) AS fitting FROM traits GROUP BY ALL)
        USING (run_id, turn, tool, name, kind, trait)
    UNION ALL
    SELECT turn, failed, 1, 'tool_errors', NULL, NULL, NULL, errors, len(called) > 0 FROM turns
    UNION ALL
    SELECT turn, failed, 1, 'answer_length', NULL, NULL, NULL, length(coalesce(answer, last_text, '')), true
    FROM turns LEFT JOIN unanswered USING (run_id, turn)
    WHERE cut IS NOT TRUE AND (unanswered.turn IS NULL OR last_text IS NOT NULL)
    UNION ALL
    SELECT turn, failed, 1, 'latency', NULL, NULL, NULL, (end_ns - start_ns) / 1e6, true FROM turns
    SEMI JOIN (SELECT run_id FROM spans WHERE end_ns > start_ns) USING (run_id)  -- a cassette has no timing
),
sided AS (
    SELECT *, max(value * side) FILTER (NOT failed) OVER (PARTITION BY turn, kind, tool, name, trait, side) AS furthest
    FROM (SELECT *, unnest(if(kind IN ('count', 'answer_length'), [1, -1], [1])) AS side FROM measures)
)
SELECT
    turn, kind, tool, name, trait, side = 1 AS is_upper, furthest * side AS bound,
    min(value * side) FILTER (value * side > furthest) * side AS nearest_broken,
    coalesce(sum(runs) FILTER (NOT failed AND applies), 0)::BIGINT AS support,
    coalesce(sum(runs) FILTER (value * side > furthest), 0)::BIGINT AS broken_by
FROM sided
GROUP BY turn, kind, tool, name, trait, side, furthest
HAVING support > 0 AND CASE
    WHEN kind IN ('count', 'answer_length', 'latency') THEN side = 1 OR furthest < 0
    ELSE furthest = 0
END
