-- For SQL saved from `cost --show-sql` that joins on the model alone, and needs one tier of each.
SELECT * FROM tier_prices WHERE service_tier IS NULL
