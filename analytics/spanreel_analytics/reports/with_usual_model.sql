-- A failed call names no version, so it counts with the one that answered most calls to its model that day.
-- A day with no answer takes the one before, or else the first.
WITH answered AS (
    SELECT provider, request_model, response_model, start_ns // 86400000000000 AS day,
        hash(provider, request_model, response_model) AS batch  -- quicker to group by than three texts
    FROM spans
    WHERE category = 'llm' AND response_model IS NOT NULL AND NOT coalesce(replayed, false) AND $window
),
daily AS (
    SELECT coalesce(first(provider), '') || ' ' || first(request_model) AS asked,
        first(response_model) AS usual_model, day, count(*) AS answers
    FROM answered
    GROUP BY batch, day
),
ranked AS (
    SELECT *, row_number() OVER (PARTITION BY asked, day ORDER BY answers DESC, usual_model) AS place FROM daily
),
usual AS (
    SELECT asked, usual_model,
        CASE WHEN lag(day) OVER days IS NULL THEN 0 ELSE day END AS from_day,
        lead(day, 1, 1000000) OVER days AS next_day
    FROM ranked
    WHERE place = 1
    WINDOW days AS (PARTITION BY asked ORDER BY day)
)
SELECT * EXCLUDE (model, asked, usual_model, from_day, next_day), coalesce(usual_model, model) AS model
FROM llm_calls
LEFT JOIN usual ON asked = CASE WHEN response_model IS NULL AND failed THEN coalesce(provider, '') || ' ' || request_model END
    AND start_ns // 86400000000000 BETWEEN from_day AND next_day - 1
