-- name: sum_reserved_amounts
SELECT customer, currency_code,
       (SELECT coalesce(sum(wallet_minor), 0) FROM orders
        WHERE customer_id = customer AND currency = currency_code
          AND state IN ('draft', 'pending') AND wallet_minor > 0)
     + (SELECT coalesce(sum(amount_minor), 0) FROM wallet_holds
        WHERE customer_id = customer AND currency = currency_code)
FROM unnest($1::text[], $2::text[]) requested(customer, currency_code)

-- name: sum_unspent_credits
SELECT customer, currency_code, promotional, total.amount
FROM unnest($1::text[], $2::text[]) requested(customer, currency_code),
     (VALUES (true, 'promotional_credit'), (false, 'cash_credit')) types(promotional, name),
     running_total(name, customer, currency_code) total
WHERE total.amount <> 0

-- name: list_expired_credits
SELECT id FROM wallet_credits WHERE free_minor > 0 AND expires_at <= $1
