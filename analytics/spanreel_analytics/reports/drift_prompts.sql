-- One side of a drift comparison: the commonest prompts, further instructions, user messages and tool definitions.
-- A prompt is the system instructions, or else the first message. Further instructions are the other system messages.
-- The user message is the first one, unless that is the prompt. Those are long and all differ, so about 1,000 are read.
WITH live AS ($live),
sizes AS (
    SELECT grouped_by, count(*) AS size
    FROM ($live) AS again  -- not `live`, which would then be kept whole, payloads and all
    WHERE operation IS DISTINCT FROM 'embeddings'
    GROUP BY grouped_by
),
asked AS (
    SELECT
        grouped_by, run_id, abs(hash(span_id) % size) < 1000 AS is_sampled,
        payloads ->> '$."gen_ai.system_instructions"' AS instructions,
        TRY_CAST(payloads ->> '$."gen_ai.input.messages"' AS JSON) -> '$[*]' AS messages,  -- a length limit may cut them
        coalesce(
            payloads ->> '$."gen_ai.tool.definitions"',
            CASE WHEN source IS NULL AND payloads IS NOT NULL THEN '[]' END  -- other tools may just not store them
        ) AS tools
    FROM live
    JOIN sizes USING (grouped_by)
    WHERE operation IS DISTINCT FROM 'embeddings'
),
prompted AS (
    SELECT
        grouped_by, run_id, tools,
        -- With its content turned off, pydantic-ai stores only each part's type.
        coalesce((messages[1] ->> 'parts') LIKE '%{"type":"text"}%', false) AS is_hidden,
        coalesce(instructions, messages[1] ->> 'parts') AS prompt,
        list_transform(
            list_filter(messages, lambda message: (message ->> 'role') IN ('system', 'developer')),
            lambda message: message ->> 'parts'
        ) AS system_parts,
        CASE WHEN is_sampled THEN
            list_filter(messages, lambda message: (message ->> 'role') = 'user')[1] ->> 'parts'
        END AS user_parts
    FROM asked
),
texts AS (
    SELECT grouped_by, run_id, part, regexp_replace(
        CASE part
            WHEN 'prompt' THEN prompt
            WHEN 'tool definitions' THEN tools
            WHEN 'user message' THEN nullif(user_parts, prompt)
            -- A reminder that each turn repeats counts once.
            ELSE '[' || array_to_string(list_sort(list_distinct(list_transform(
                list_filter(system_parts, lambda parts: parts <> prompt), lambda parts: trim(parts, '[]')
            ))), ',') || ']'
        END,
        '$varying', '<varies>', 'g'
    ) AS content
    FROM prompted
    CROSS JOIN (VALUES ('prompt'), ('further instructions'), ('user message'), ('tool definitions')) AS parts (part)
    WHERE part = 'tool definitions' OR NOT is_hidden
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
