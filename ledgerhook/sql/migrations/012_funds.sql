-- Funds. The money is in the ledger; these tables say whose it is.

-- Nothing refers to this table by a foreign key, which would lock a busy fund's row on every income.
CREATE TABLE funds (
    name ident PRIMARY KEY,
    currency currency NOT NULL,
    created_at timestamptz NOT NULL
);
CALL only_grows('funds');

-- One row for each ledger entry on a fund's account. The amount is positive into the fund.
CREATE TABLE fund_movements (
    id ident PRIMARY KEY,
    fund_name ident NOT NULL,
    type ident NOT NULL,
    currency currency NOT NULL,
    amount_minor bigint NOT NULL,
    transaction_id ident NOT NULL,
    posted_at timestamptz NOT NULL,
    customer_id ident,
    order_id ident,
    payment_id ident,
    reason text,
    mode text,
    seed text,
    allocation_count bigint NOT NULL DEFAULT 0,
    corrects_id ident,
    CONSTRAINT known_movement CHECK (CASE
        WHEN type IN ('income', 'refund', 'refund_reversal')
            THEN num_nulls(customer_id, order_id, payment_id) = 0 AND allocation_count = 0
        WHEN type IN ('expense', 'correction')
            THEN customer_id IS NULL AND reason IS NOT NULL AND allocation_count > 0
        ELSE false END),
    CONSTRAINT movement_goes_the_right_way CHECK (
        amount_minor <> 0 AND (amount_minor < 0) = (type IN ('refund', 'expense'))),
    CONSTRAINT correction_names_its_expense CHECK ((type = 'correction') = (corrects_id IS NOT NULL))
);
CREATE UNIQUE INDEX one_income_per_payment ON fund_movements (payment_id) WHERE type = 'income';
CREATE UNIQUE INDEX corrected_once ON fund_movements (corrects_id) WHERE corrects_id IS NOT NULL;
CREATE INDEX ON fund_movements (fund_name, id);
CREATE INDEX ON fund_movements (fund_name, customer_id, id) INCLUDE (amount_minor);
CREATE INDEX ON fund_movements (fund_name, type, id) WHERE type <> 'income';
CREATE INDEX ON fund_movements (payment_id) WHERE type IN ('refund', 'refund_reversal');
CALL only_grows('fund_movements');

-- A member's share of an expense; negative where a correction gives it back.
CREATE TABLE fund_allocations (
    movement_id ident NOT NULL,
    fund_name ident NOT NULL,
    customer_id ident NOT NULL,
    amount_minor bigint NOT NULL CONSTRAINT no_zero_allocation CHECK (amount_minor <> 0),
    posted_at timestamptz NOT NULL,
    PRIMARY KEY (movement_id, customer_id)
);
CREATE INDEX ON fund_allocations (fund_name, customer_id, movement_id) INCLUDE (amount_minor);
CALL only_grows('fund_allocations');

-- A movement's allocations are written in one statement. The movement states how many there are,
-- so one that was committed earlier has no room for another.
CREATE FUNCTION require_allocated(movement ident) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off AS $$
BEGIN
    IF (SELECT (allocation_count, -amount_minor::numeric) FROM fund_movements WHERE id = movement)
       IS DISTINCT FROM
       (SELECT (count(*), sum(amount_minor)) FROM fund_allocations WHERE movement_id = movement)
    THEN
        PERFORM refuse('allocations_add_up', format('the allocations of %s do not add up', movement));
    END IF;
END $$;

CREATE FUNCTION require_allocations() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_LEVEL = 'ROW' THEN
        PERFORM require_allocated(NEW.id);
    ELSE
        PERFORM require_allocated(movement_id) FROM (SELECT DISTINCT movement_id FROM added) ids;
    END IF;
    RETURN NULL;
END $$;
CREATE CONSTRAINT TRIGGER movement_is_allocated AFTER INSERT ON fund_movements INITIALLY DEFERRED
FOR EACH ROW WHEN (NEW.allocation_count > 0) EXECUTE FUNCTION require_allocations();
CREATE TRIGGER allocations_add_up AFTER INSERT ON fund_allocations
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION require_allocations();

-- Everything that changed a member's net, which is the sum of these amounts.
CREATE VIEW fund_member_lines AS
SELECT fund_name, customer_id, id AS movement_id, type, amount_minor, posted_at
FROM fund_movements WHERE customer_id IS NOT NULL
UNION ALL
SELECT fund_name, customer_id, movement_id,
       (CASE WHEN amount_minor > 0 THEN 'expense' ELSE 'correction' END)::ident,
       -amount_minor, posted_at
FROM fund_allocations;

-- A member's figures, counting what was booked by a moment, or everything if that is null.
CREATE FUNCTION member_totals(fund ident, customer ident, as_of timestamptz) RETURNS TABLE (
    contributed_minor numeric, refunded_minor numeric, allocated_minor numeric, net_minor numeric
) LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(amount_minor) FILTER (WHERE type = 'income'), 0),
           coalesce(-sum(amount_minor) FILTER (WHERE type IN ('refund', 'refund_reversal')), 0),
           coalesce(-sum(amount_minor) FILTER (WHERE type IN ('expense', 'correction')), 0),
           coalesce(sum(amount_minor), 0)
    FROM fund_member_lines
    WHERE fund_name = fund AND customer_id = customer AND (as_of IS NULL OR posted_at <= as_of)
$$;
