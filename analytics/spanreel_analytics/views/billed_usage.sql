-- `llm_usage` with what pricing needs. Calls of one `batch` have the same prices, so a report can add
-- up their tokens first and price each sum once. It is a hash because grouping by text is slow.
SELECT
    *,
    hash(
        service_tier, provider, request_model, response_model, is_free, replayed,
        input_tokens IS NULL AND failed,
        -- Some providers report parts that are larger than their whole. With no usage, the first is NULL.
        input_tokens < coalesce(cache_read_tokens, 0) + coalesce(cache_write_tokens, 0),
        coalesce(output_tokens, 0) < reasoning_tokens$price_edges
    ) AS batch
FROM (
    -- No provider made a faulted reply, unless the fault only delayed it.
    SELECT *, 1 AS calls, coalesce(fault <> 'latency_jitter', false) AS is_free
    FROM llm_usage
)
