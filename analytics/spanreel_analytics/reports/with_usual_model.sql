-- A failed call names no version, so it counts with the one that answered most calls to its model.
SELECT * EXCLUDE (model, usual_provider, asked_model, usual_model), coalesce(usual_model, model) AS model
FROM llm_calls
LEFT JOIN (
    SELECT provider AS usual_provider, request_model AS asked_model, response_model AS usual_model
    FROM spans
    WHERE category = 'llm' AND response_model IS NOT NULL AND NOT coalesce(replayed, false) AND $window
    GROUP BY provider, request_model, response_model
    QUALIFY row_number() OVER (PARTITION BY provider, request_model ORDER BY count(*) DESC, response_model) = 1
) AS usual ON asked_model = CASE WHEN failed AND response_model IS NULL THEN request_model END
    AND usual_provider IS NOT DISTINCT FROM provider
