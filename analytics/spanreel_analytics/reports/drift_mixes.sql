-- One side of a drift comparison: how often each tool, finish reason, requested and served model occurs.
-- `among` is the requested model that a served one is counted within. The row with no item counts them all.
WITH live AS ($live),
answered AS (SELECT * FROM live WHERE NOT failed),
unpacked AS (
    SELECT grouped_by, run_id, trace_id, span_id, 'tools' AS mix, '' AS among, unnest(tool_names) AS item FROM answered
    UNION
    SELECT grouped_by, run_id, trace_id, span_id, 'finish', '', unnest(finish_reasons) AS item FROM answered
    UNION ALL
    SELECT grouped_by, run_id, trace_id, span_id, 'requested', '', request_model FROM answered
    UNION ALL
    SELECT grouped_by, run_id, trace_id, span_id, 'model', request_model, response_model FROM answered
    WHERE request_model IS NOT NULL
),
hits AS (
    SELECT grouped_by, run_id, mix, among, item, count(*) AS y
    FROM unpacked
    WHERE item IS NOT NULL
    GROUP BY grouped_by, run_id, mix, among, item
),
sizes AS (
    SELECT grouped_by, run_id, mix, '' AS among, count(*) AS n
    FROM answered CROSS JOIN (VALUES ('tools'), ('finish')) AS mixes (mix)
    -- An embedding has neither, and another tool may not have stored them.
    WHERE CASE WHEN mix = 'tools' THEN tool_names ELSE finish_reasons END IS NOT NULL
    GROUP BY grouped_by, run_id, mix
    UNION ALL
    SELECT grouped_by, run_id, mix, among, sum(y) FROM hits
    WHERE mix IN ('requested', 'model')
    GROUP BY grouped_by, run_id, mix, among
)
SELECT
    grouped_by, mix, among, CAST(NULL AS VARCHAR) AS item,
    sum(n) AS calls, count(*) AS runs, sum(n * n) AS run_size_squares, 0 AS total, 0 AS run_squares, 0 AS run_products
FROM sizes
GROUP BY grouped_by, mix, among
UNION ALL
SELECT grouped_by, mix, among, item, 0, 0, 0, sum(y), sum(y * y), sum(y * n)
FROM hits
JOIN sizes USING (grouped_by, run_id, mix, among)
GROUP BY grouped_by, mix, among, item
