-- The runs whose session or outermost span ended in an error. In a service that another one calls, the
-- outermost span has a parent, which is stored elsewhere.
SELECT run_id FROM spans WHERE status = 'error' AND (category = 'session' OR parent_span_id IS NULL)
UNION
SELECT run_id
FROM spans
ANTI JOIN (SELECT trace_id, span_id AS parent_span_id FROM spans) AS parents USING (trace_id, parent_span_id)
-- A failed call may have been tried again.
WHERE status = 'error' AND scope_span_id IS NULL AND coalesce(category, '') NOT IN ('llm', 'tool', 'http')
