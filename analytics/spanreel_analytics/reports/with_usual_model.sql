-- A failed call names no version, so it counts with the one that answered most calls to its model that day.
-- A day with no answer takes the one before, or else the first.
SELECT * EXCLUDE (model, usual_provider, asked_model, usual_model, from_day, next_day),
    coalesce(usual_model, model) AS model
FROM llm_calls
LEFT JOIN (
    SELECT provider AS usual_provider, request_model AS asked_model, response_model AS usual_model,
        CASE WHEN lag(day) OVER days IS NULL THEN 0 ELSE day END AS from_day,
        lead(day, 1, 1000000) OVER days AS next_day
    FROM (
        SELECT *, row_number() OVER (PARTITION BY provider, request_model, day ORDER BY answers DESC, response_model) AS place
        FROM (
            SELECT provider, request_model, response_model, start_ns // 86400000000000 AS day, count(*) AS answers
            FROM spans
            WHERE category = 'llm' AND response_model IS NOT NULL AND NOT coalesce(replayed, false) AND $window
            GROUP BY 1, 2, 3, 4
        ) AS daily
    ) AS ranked
    WHERE place = 1
    WINDOW days AS (PARTITION BY provider, request_model ORDER BY day)
) AS usual ON asked_model = CASE WHEN failed AND response_model IS NULL THEN request_model END
    AND usual_provider IS NOT DISTINCT FROM provider
    AND start_ns // 86400000000000 BETWEEN from_day AND next_day - 1
