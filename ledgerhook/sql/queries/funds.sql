-- name: sum_member_balances
SELECT requested.*, total.amount
FROM unnest($1::text[], $2::text[]) requested(fund, customer),
     running_total('member_net', fund, customer) total

-- name: sum_all_member_balances
SELECT requested.fund, member.*
FROM unnest($1::text[]) requested(fund), LATERAL (
    SELECT item, sum(amount) FROM running_totals
    WHERE name = 'member_net' AND owner = requested.fund GROUP BY item) member

-- name: sum_reversed_contributions
SELECT requested.payment, (SELECT -sum(amount_minor) FROM fund_movements
                        WHERE payment_id = requested.payment
                          AND type IN ('refund', 'refund_reversal'))
FROM unnest($1::text[]) requested(payment)

-- name: list_funds
SELECT name, currency, created_at FROM funds
WHERE ($1::timestamptz IS NULL OR created_at <= $1) AND name > $2 ORDER BY name LIMIT $3

-- name: sum_outflows
-- Most movements are income, so income is not summed: it equals the balance plus these outflows.
SELECT fund, refunded.amount, spent.amount
FROM unnest($1::text[]) requested(fund),
     running_total('fund_refunded', fund, '') refunded, running_total('fund_spent', fund, '') spent

-- name: sum_outflows_at
SELECT fund_name,
       coalesce(-sum(amount_minor) FILTER (WHERE customer_id IS NOT NULL), 0) AS refunded_minor,
       coalesce(-sum(amount_minor) FILTER (WHERE customer_id IS NULL), 0) AS spent_minor
FROM fund_movements
WHERE fund_name = ANY($1) AND type <> 'income' AND posted_at <= $2
GROUP BY fund_name

-- name: list_members
-- The recursion probes the index once per member, where DISTINCT would read every movement.
WITH RECURSIVE members AS (
    SELECT $3::text COLLATE "C" AS customer_id, 0 AS position
    UNION ALL
    SELECT following.customer_id::text, position + 1 FROM members, LATERAL (
        SELECT customer_id FROM fund_movements
        WHERE fund_name = $1 AND customer_id > members.customer_id
          AND ($2::timestamptz IS NULL OR posted_at <= $2)
        ORDER BY customer_id LIMIT 1) following
    WHERE position < $4
)
SELECT customer_id, sums.* FROM members, cached_member_totals($1, customer_id, $2) sums
WHERE position > 0 ORDER BY position

-- name: get_member
SELECT $2::text AS customer_id, * FROM cached_member_totals($1, $2, $3)

-- name: list_member_statement
-- A page of a member's lines, newest first. The running balance counts back from the net.
SELECT line.movement_id, line.type, line.posted_at, line.amount_minor,
       (SELECT net_minor FROM cached_member_totals($1, $2, $3))
     - (SELECT coalesce(sum(amount_minor), 0) FROM fund_member_lines
        WHERE fund_name = $1 AND customer_id = $2 AND ($3::timestamptz IS NULL OR posted_at <= $3)
          AND $4 <> '' AND movement_id >= $4)
     - sum(line.amount_minor) OVER (ORDER BY line.movement_id DESC) + line.amount_minor AS net_minor,
       m.order_id, m.payment_id, m.reason
FROM (
    SELECT * FROM (
        (SELECT id AS movement_id, type, posted_at, amount_minor FROM fund_movements
         WHERE fund_name = $1 AND customer_id = $2 AND id < coalesce(nullif($4, ''), '~')
           AND ($3::timestamptz IS NULL OR posted_at <= $3)
         ORDER BY id DESC LIMIT $5)
        UNION ALL
        (SELECT movement_id, CASE WHEN amount_minor > 0 THEN 'expense' ELSE 'correction' END,
                posted_at, -amount_minor FROM fund_allocations
         WHERE fund_name = $1 AND customer_id = $2 AND movement_id < coalesce(nullif($4, ''), '~')
           AND ($3::timestamptz IS NULL OR posted_at <= $3)
         ORDER BY movement_id DESC LIMIT $5)
    ) candidates ORDER BY movement_id DESC LIMIT $5
) line, LATERAL (SELECT * FROM fund_movements WHERE id = line.movement_id OFFSET 0) m
ORDER BY line.movement_id DESC

-- name: list_allocations
SELECT customer_id, amount_minor FROM fund_allocations
WHERE movement_id = $1 AND customer_id > $2 ORDER BY customer_id LIMIT $3

-- name: list_expense_shares
SELECT movement_id, customer_id, amount_minor FROM fund_allocations
WHERE movement_id = ANY($1::text[]) ORDER BY movement_id, customer_id

-- name: insert_allocations
INSERT INTO fund_allocations (movement_id, fund_name, posted_at, customer_id, amount_minor)
SELECT $1::text, $2::text, $3, * FROM unnest($4::text[], $5::bigint[])
