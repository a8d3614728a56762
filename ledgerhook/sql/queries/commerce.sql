-- name: list_due_entitlements
SELECT id FROM entitlements WHERE due_at <= $1

-- name: count_promotion_uses
SELECT code, total.amount
FROM unnest($1::text[]) requested(code), running_total('promotion_uses', code, '') total

-- name: count_promotion_uses_by_customer
SELECT customer, code,
       (SELECT count(*) FROM orders
        WHERE promo_code = code AND customer_id = customer
          AND state NOT IN ('cancelled', 'expired'))
FROM unnest($1::text[], $2::text[]) requested(customer, code)

-- name: list_due_carts
-- Selects all of them on every run, so that carts with insufficient funds block no others. Only a
-- wallet with no entries is certain not to cover a price.
SELECT id FROM carts c
WHERE status = 'open' AND (
    expires_at <= $1
    OR auto_purchase AND (seen_minor = 0 OR EXISTS (
        SELECT FROM ledger_entries
        WHERE customer_id = c.customer_id AND account_type = 'customer_wallet'
          AND currency = c.choice ->> 'currency')))

-- name: list_expired_checkout_sessions
SELECT id FROM checkout_sessions WHERE status = 'open' AND expires_at <= $1

-- name: has_provider_payment
SELECT customer,
       EXISTS (SELECT FROM orders WHERE customer_id = customer AND payment_id IS NOT NULL)::int
FROM unnest($1::text[]) requested(customer)

-- name: has_withdrawal
SELECT customer, EXISTS (SELECT FROM withdrawals WHERE customer_id = customer)::int
FROM unnest($1::text[]) requested(customer)

-- name: sum_net_payments
-- What a customer has paid through providers and not received back. Withdrawing cash that an
-- operator or an import credited returns no payment.
SELECT customer, currency_code,
       (SELECT coalesce(sum(received_minor - refunded_minor - lost_minor), 0) FROM payment_intents
        WHERE customer_id = customer AND currency = currency_code)
     - (SELECT coalesce(sum(amount_minor), 0) FROM withdrawals
        WHERE customer_id = customer AND currency = currency_code AND status <> 'rejected')
     - (SELECT coalesce(sum(wallet.amount_minor), 0)
        FROM ledger_entries wallet JOIN ledger_entries source USING (transaction_id)
        WHERE (wallet.customer_id, wallet.account_type, wallet.currency)
            = (customer, 'customer_wallet', currency_code)
          AND source.account_type IN ('adjustments', 'opening_balance'))
FROM unnest($1::text[], $2::text[]) requested(customer, currency_code)

-- name: list_due_renewals
-- 72 hours is the longest lead time; the command applies shorter ones.
SELECT r.entitlement_id
FROM renewals r JOIN entitlements e ON e.id = r.entitlement_id
WHERE r.enabled AND r.payment_id IS NULL AND CASE
    WHEN e.ends_at <= $1::timestamptz + interval '72 hours' THEN coalesce(r.retry_at <= $1, true)
    ELSE r.failures > 0 END
