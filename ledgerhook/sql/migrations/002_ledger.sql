-- The ledger. A debit is positive and a credit negative.

CREATE TABLE ledger_transactions (
    id ident PRIMARY KEY CONSTRAINT transaction_id_is_prefixed CHECK (id ^@ 'txn_'),
    type ident NOT NULL CONSTRAINT known_transaction_type CHECK (type IN (
        'payment', 'topup', 'unapplied', 'fee', 'adjustment', 'reward', 'expiry',
        'opening_balance', 'refund', 'refund_reversal', 'dispute', 'dispute_reversal',
        'case_credit', 'write_off', 'debt_collection', 'withdrawal', 'withdrawal_paid',
        'withdrawal_rejected', 'transfer', 'compensation',
        'fund_income', 'fund_refund', 'fund_expense', 'fund_correction')),
    idempotency_key ident NOT NULL CONSTRAINT one_transaction_per_key UNIQUE,
    reference_type ident NOT NULL,
    reference_id ident NOT NULL,
    entry_count bigint NOT NULL CONSTRAINT at_least_two_entries CHECK (entry_count >= 2),
    occurred_at timestamptz NOT NULL,
    posted_at timestamptz NOT NULL,
    compensates_id ident REFERENCES ledger_transactions,
    reason text,
    -- The same movement is never booked twice, whatever key it comes with.
    CONSTRAINT one_transaction_per_reference UNIQUE (reference_id, reference_type, type)
);
CREATE UNIQUE INDEX compensated_once ON ledger_transactions (compensates_id)
WHERE compensates_id IS NOT NULL;
CREATE INDEX transactions_of_rare_types ON ledger_transactions (type, id) WHERE type <> 'payment';
CALL only_grows('ledger_transactions');

CREATE TABLE ledger_entries (
    -- The sequence caches nothing, so ids are drawn in time order: checkpoints rely on that.
    id bigint GENERATED ALWAYS AS IDENTITY (CACHE 1) PRIMARY KEY,
    transaction_id ident NOT NULL,
    account_type ident NOT NULL CONSTRAINT known_account_type CHECK (account_type IN (
        'customer_wallet', 'customer_debt', 'provider_clearing', 'platform_clearing', 'unapplied',
        'fund', 'treasury', 'fees', 'promotions', 'adjustments', 'write_offs',
        'withdrawals_payable', 'opening_balance')),
    account_name ident,
    customer_id ident,
    currency currency NOT NULL,
    amount_minor bigint NOT NULL CONSTRAINT no_zero_entry CHECK (amount_minor <> 0),
    posted_at timestamptz NOT NULL,
    CONSTRAINT only_customer_accounts_name_a_customer CHECK (
        (customer_id IS NOT NULL) = (account_type IN ('customer_wallet', 'customer_debt'))),
    CONSTRAINT only_providers_and_funds_have_a_name CHECK (
        (account_name IS NOT NULL) = (account_type IN ('provider_clearing', 'fund'))),
    CONSTRAINT one_entry_per_account UNIQUE NULLS NOT DISTINCT
        (transaction_id, account_type, account_name, customer_id, currency)
);
-- `id + 0` is in no other index, so a range of it is never looked for in the primary key.
CREATE INDEX ON ledger_entries (customer_id, account_type, currency, (id + 0))
WHERE customer_id IS NOT NULL;
CALL only_grows('ledger_entries');

-- A header and its entries are written in one statement. The header states how many there are,
-- so a transaction that was committed earlier has no room for another.
CREATE FUNCTION require_entries() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refuse('transaction_is_whole', format('transaction %s has no entries', added.id))
    FROM added
    WHERE (SELECT 1 FROM ledger_entries WHERE transaction_id = added.id LIMIT 1) IS NULL;
    RETURN NULL;
END $$;
CREATE TRIGGER transaction_has_entries AFTER INSERT ON ledger_transactions
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION require_entries();

CREATE FUNCTION require_whole_transactions() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    PERFORM refuse('transaction_is_whole',
                   format('transaction %s does not balance, or is not written whole', sums.id))
    FROM (SELECT transaction_id AS id, sum(amount_minor) AS total
          FROM added GROUP BY transaction_id, currency) sums
    WHERE total <> 0
       OR (SELECT entry_count FROM ledger_transactions t WHERE t.id = sums.id)
          IS DISTINCT FROM (SELECT count(*) FROM ledger_entries WHERE transaction_id = sums.id);
    RETURN NULL;
END $$;
CREATE TRIGGER transaction_is_whole AFTER INSERT ON ledger_entries
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION require_whole_transactions();

-- Checkpoints are a cache of sums over the entries up to an id. Both tables can be emptied
-- together at any time. `last_posted_at` is the latest of all the entries summed, and
-- `first_posted_at` the earliest of those new since the checkpoint before.

-- Every account, with the customers' accounts added up by type.
CREATE TABLE ledger_checkpoints (
    through_entry_id bigint NOT NULL,
    account_type ident NOT NULL,
    account_name ident,
    currency currency NOT NULL,
    amount_minor numeric NOT NULL,
    first_posted_at timestamptz NOT NULL,
    last_posted_at timestamptz NOT NULL,
    UNIQUE NULLS NOT DISTINCT (through_entry_id, account_type, account_name, currency)
);
CREATE INDEX ON ledger_checkpoints (last_posted_at, through_entry_id);

-- Only the customers' accounts that have grown long.
CREATE TABLE customer_checkpoints (
    customer_id ident NOT NULL,
    account_type ident NOT NULL,
    currency currency NOT NULL,
    through_entry_id bigint NOT NULL,
    amount_minor numeric NOT NULL,
    first_posted_at timestamptz NOT NULL,
    last_posted_at timestamptz NOT NULL,
    PRIMARY KEY (customer_id, account_type, currency, through_entry_id)
);

-- A customer account's entries after one id and up to another.
CREATE FUNCTION customer_entries(
    customer ident, account ident, unit ident, after bigint, through bigint
) RETURNS SETOF ledger_entries LANGUAGE sql STABLE AS $$
    SELECT * FROM ledger_entries
    WHERE (customer_id, account_type, currency) = (customer, account, unit)
      AND id + 0 > after AND id + 0 <= through
$$;

-- The sum of a customer account's entries up to an id.
CREATE FUNCTION customer_sum(
    customer ident, account ident, unit ident, through bigint DEFAULT 9223372036854775807
) RETURNS TABLE (amount_minor numeric) LANGUAGE sql STABLE AS $$
    SELECT coalesce(point.amount_minor, 0) + (
        SELECT coalesce(sum(e.amount_minor), 0)
        FROM customer_entries(customer, account, unit,
                              coalesce(point.through_entry_id, 0), through) e)
    FROM (SELECT) one LEFT JOIN LATERAL (
        SELECT * FROM customer_checkpoints c
        WHERE (c.customer_id, c.account_type, c.currency) = (customer, account, unit)
          AND c.through_entry_id <= through
        ORDER BY c.through_entry_id DESC LIMIT 1) point ON true
$$;

-- The sum of every account: the last checkpoint plus the entries since.
CREATE VIEW account_sums AS
SELECT account_type, account_name, currency, sum(amount_minor) AS amount_minor
FROM (
    SELECT account_type, account_name, currency, amount_minor FROM ledger_checkpoints
    WHERE through_entry_id = (SELECT max(through_entry_id) FROM ledger_checkpoints)
    UNION ALL
    SELECT account_type, account_name, currency, amount_minor FROM ledger_entries
    WHERE id BETWEEN (SELECT coalesce(max(through_entry_id), 0) + 1 FROM ledger_checkpoints)
                 AND (SELECT max(id) FROM ledger_entries)
) parts
GROUP BY account_type, account_name, currency;

-- A row per wallet or fund ever debited. It holds no amount: writing it makes debits of one
-- account queue, and above READ COMMITTED makes the later one fail, as its sum would be stale.
CREATE TABLE debit_guards (
    account_type ident,
    owner ident,
    currency currency,
    PRIMARY KEY (owner, account_type, currency)
) WITH (fillfactor = 70);

CREATE FUNCTION refuse_overdraft() RETURNS trigger LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    INSERT INTO debit_guards
    SELECT DISTINCT account_type, coalesce(customer_id, account_name), currency
    FROM added WHERE amount_minor > 0 AND account_type IN ('customer_wallet', 'fund')
    ORDER BY 1, 2, 3
    ON CONFLICT (owner, account_type, currency) DO UPDATE SET owner = excluded.owner;
    IF NOT FOUND THEN
        RETURN NULL;
    END IF;

    PERFORM refuse('no_overdraft', format('%s %s would go below zero', account_type, owner))
    FROM (SELECT DISTINCT account_type, coalesce(customer_id, account_name) AS owner, currency
          FROM added WHERE amount_minor > 0 AND account_type IN ('customer_wallet', 'fund')) d
    WHERE 0 < CASE account_type
        WHEN 'fund' THEN (SELECT s.amount_minor FROM account_sums s
                          WHERE (s.account_type, s.account_name, s.currency)
                              = ('fund', d.owner, d.currency))
        ELSE (SELECT amount_minor FROM customer_sum(d.owner, d.account_type, d.currency)) END;
    RETURN NULL;
END $$;
CREATE TRIGGER no_overdraft AFTER INSERT ON ledger_entries
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION refuse_overdraft();
