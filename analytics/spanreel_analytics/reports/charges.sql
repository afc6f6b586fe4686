-- Where providers say that they charged over 1% more than the prices come to.
SELECT provider, count(*) AS calls, sum(charge) AS charged_usd, sum(coalesce(cost_usd, 0)) AS counted_usd
FROM (
    SELECT provider, cost_usd, TRY_CAST(attributes ->> '$$."spanreel.usage.charge"' AS DOUBLE) AS charge
    FROM (
$priced
    ) AS priced
    WHERE provider IN ($providers) AND NOT replayed AND NOT is_free AND $window
) AS calls
WHERE charge > 1.01 * coalesce(cost_usd, 0)
GROUP BY provider
ORDER BY provider
