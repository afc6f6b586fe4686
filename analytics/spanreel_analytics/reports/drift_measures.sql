-- One side of a drift comparison: sums from which means and their variances follow.
-- Calls of one run are alike, so the sums are also taken by run. Sizes are compared as logarithms.
WITH live AS ($live),
measured AS (
    SELECT grouped_by, run_id, measure, measure IN ('errors', 'refusals') AS is_share,
        CASE
            WHEN measure = 'errors' THEN CASE WHEN failed THEN 1e0 ELSE 0e0 END
            WHEN failed THEN NULL
            WHEN measure = 'refusals' THEN CASE WHEN refused THEN 1e0 ELSE 0e0 END
            WHEN measure = 'input_tokens' THEN input_tokens
            WHEN NOT coalesce(complete, true) THEN NULL
            WHEN measure = 'output_tokens' THEN output_tokens
            WHEN measure = 'total_tokens' THEN input_tokens + output_tokens
            WHEN measure = 'cost_usd' THEN cost_usd
            WHEN measure = 'duration_ms' THEN nullif(duration_ms, 0)  -- as from a cassette, which has no timing
            WHEN measure = 'ttft_ms' THEN ttft_ms
        END AS amount
    FROM live
    CROSS JOIN (
        VALUES ('input_tokens'), ('output_tokens'), ('total_tokens'), ('cost_usd'),
            ('duration_ms'), ('ttft_ms'), ('errors'), ('refusals')
    ) AS measures (measure)
),
scaled AS (
    SELECT *,
        CASE
            WHEN is_share THEN amount
            ELSE ln(greatest(amount, CASE WHEN measure = 'cost_usd' THEN 1e-7 ELSE 5e-1 END))
        END AS y
    FROM measured
    WHERE amount IS NOT NULL
),
by_run AS (
    SELECT grouped_by, measure, count(*) AS n, sum(amount) AS amount, sum(y) AS y, sum(y * y) AS yy
    FROM scaled
    GROUP BY grouped_by, measure, run_id
)
SELECT
    grouped_by, measure, sum(amount) / sum(n) AS mean,
    sum(n) AS calls, count(*) AS runs, sum(n * n) AS run_size_squares,
    sum(y) AS total, sum(yy) AS squares, sum(y * y) AS run_squares, sum(y * n) AS run_products
FROM by_run
GROUP BY grouped_by, measure
