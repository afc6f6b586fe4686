-- One side of a drift comparison: the commonest prompts and sets of tool definitions.
-- A prompt is the system instructions, or else the first message. Dates, times and UUIDs in it are masked.
WITH live AS ($live),
texts AS (
    SELECT grouped_by, run_id, part, regexp_replace(
        CASE WHEN part = 'prompt' THEN coalesce(
            payloads ->> '$."gen_ai.system_instructions"',
            TRY_CAST(payloads ->> '$."gen_ai.input.messages"' AS JSON) ->> '$[0].parts'  -- a length limit may cut them
        ) ELSE coalesce(
            payloads ->> '$."gen_ai.tool.definitions"',
            CASE WHEN source IS NULL AND payloads IS NOT NULL THEN '[]' END  -- other tools may just not store them
        ) END,
        '[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9]{4}-[0-9]{2}-[0-9]{2}([T ][0-9]{2}:[0-9:.]+)?', '<varies>', 'g'
    ) AS content
    FROM live CROSS JOIN (VALUES ('prompt'), ('tool definitions')) AS parts (part)
    WHERE operation IS DISTINCT FROM 'embeddings'
),
counted AS (
    SELECT grouped_by, part, content, count(*) AS calls, count(DISTINCT run_id) AS runs
    FROM texts
    WHERE content IS NOT NULL
    GROUP BY grouped_by, part, content
),
ranked AS (
    SELECT *,
        count(*) OVER (PARTITION BY grouped_by, part) AS kinds,
        sum(calls) OVER (PARTITION BY grouped_by, part) AS all_calls,
        row_number() OVER (PARTITION BY grouped_by, part ORDER BY calls DESC, md5(content)) AS place
    FROM counted
)
SELECT grouped_by, part, content, calls, runs, kinds, all_calls
FROM ranked
WHERE place <= 100
ORDER BY grouped_by, part, place
