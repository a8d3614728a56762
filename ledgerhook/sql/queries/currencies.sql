-- name: list_currencies
SELECT code, exponent, pinned FROM currencies

-- name: pin_used_currencies
UPDATE currencies SET pinned = true
WHERE code = ANY($1::text[]) AND code IN (
    SELECT currency FROM account_sums
    UNION SELECT currency FROM orders WHERE currency = ANY($1::text[])
    UNION SELECT currency FROM funds
    UNION SELECT currency FROM promotions
    UNION SELECT currency FROM topup_limits
    UNION SELECT choice ->> 'currency' FROM carts WHERE status = 'open'
    UNION SELECT choice ->> 'currency' FROM checkout_sessions WHERE status = 'open'
    UNION SELECT jsonb_object_keys(prices) FROM catalog_versions
    UNION SELECT jsonb_object_keys(referrer_reward || invitee_reward) FROM referral_program)

-- name: delete_unpinned_currencies
DELETE FROM currencies WHERE code = ANY($1::text[]) AND NOT pinned

-- name: insert_currencies
INSERT INTO currencies (code, exponent) SELECT * FROM unnest($1::text[], $2::bigint[])
ON CONFLICT DO NOTHING

-- name: lock_currencies
LOCK TABLE currencies IN EXCLUSIVE MODE
