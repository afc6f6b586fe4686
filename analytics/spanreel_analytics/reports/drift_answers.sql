-- One side of a drift comparison: the first ten answers to each request. Past 20,000 rows both
-- sides keep the requests with the lowest hashes, which is the same sample of them.
WITH live AS ($live),
answers AS (
    SELECT
        grouped_by, request_hash,
        -- A structured answer often comes as a tool call's arguments.
        coalesce(output_text, '') || coalesce(
            ' → ' || nullif(array_to_string(tool_names, ', '), '') || ' ' || coalesce(trim(CAST(
                TRY_CAST(payloads ->> '$."gen_ai.output.messages"' AS JSON) -> '$[0].parts[*].arguments' AS VARCHAR
            ), '[]'), ''),
            ''
        ) AS answer,
        row_number() OVER (PARTITION BY grouped_by, request_hash ORDER BY start_ns, span_id) AS place
    FROM live
    WHERE request_hash IS NOT NULL AND payloads IS NOT NULL AND NOT failed AND coalesce(complete, true)
)
SELECT grouped_by, request_hash, md5(answer) AS answer_hash, count(*) AS calls, min(left(answer, 2000)) AS answer
FROM answers
WHERE place <= 10 AND answer <> ''
GROUP BY grouped_by, request_hash, md5(answer)
ORDER BY request_hash, answer_hash
LIMIT 20000
