-- Currencies, revoked rewards, and cached totals.

-- The exponent that stored amounts are in. It follows ISO 4217 only while the currency is unused.
CREATE TABLE currencies (
    code currency PRIMARY KEY,
    exponent bigint NOT NULL CHECK (exponent >= 0),
    -- Set once ISO 4217 has dropped or changed a currency that is in use.
    pinned boolean NOT NULL DEFAULT false
);
-- The exponents that 0.1.0 used, whichever list is installed when this runs.
INSERT INTO currencies (code, exponent)
SELECT regexp_split_to_table(codes, '\s+'), exponent FROM (VALUES
    (0, 'BIF CLP DJF GNF ISK JPY KMF KRW PYG RWF UGX UYI VND VUV XAF XAG XAU XBA XBB XBC XBD XDR
         XOF XPD XPF XPT XSU XTR XTS XUA XXX'),
    (2, 'AED AFN ALL AMD AOA ARS AUD AWG AZN BAM BBD BDT BMD BND BOB BOV BRL BSD BTN BWP BYN BZD
         CAD CDF CHE CHF CHW CNY COP COU CRC CUP CVE CZK DKK DOP DZD EGP ERN ETB EUR FJD FKP GBP
         GEL GHS GIP GMD GTQ GYD HKD HNL HTG HUF IDR ILS INR IRR JMD KES KGS KHR KPW KYD KZT LAK
         LBP LKR LRD LSL MAD MDL MGA MKD MMK MNT MOP MRU MUR MVR MWK MXN MXV MYR MZN NAD NGN NIO
         NOK NPR NZD PAB PEN PGK PHP PKR PLN QAR RON RSD RUB SAR SBD SCR SDG SEK SGD SHP SLE SOS
         SRD SSP STN SVC SYP SZL THB TJS TMT TOP TRY TTD TWD TZS UAH USD USN UYU UZS VED VES WST
         XAD XCD XCG YER ZAR ZMW ZWG'),
    (3, 'BHD IQD JOD KWD LYD OMR TND'),
    (4, 'CLF UYW')
) released(exponent, codes);

ALTER TABLE referral_program ADD COLUMN minimum_paid amounts;
-- What the invitee must leave paid. Null for a reward that 0.1.0 granted.
ALTER TABLE referrals ADD COLUMN minimum_minor bigint;

-- What revoking a credit took, so that it can be collected, or given back.
CREATE TABLE credit_revocations (
    id ident PRIMARY KEY REFERENCES wallet_credits,
    customer_id ident NOT NULL,
    currency currency NOT NULL,
    original_expires_at timestamptz,
    forfeited_minor amount NOT NULL,
    debt_minor amount NOT NULL,
    collected_minor amount NOT NULL
);
CREATE INDEX ON credit_revocations (customer_id) WHERE debt_minor > 0;

-- A cache of sums over rows that only accumulate. Triggers maintain it, so it is exact whichever
-- version writes. A total is the sum of the rows with its key: concurrent writers each use a row of
-- their own instead of waiting, and the next writer merges them.
CREATE TABLE running_totals (
    id bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name ident NOT NULL,
    owner ident NOT NULL,
    item ident NOT NULL,
    amount numeric NOT NULL
) WITH (fillfactor = 70);
CREATE INDEX ON running_totals (name, owner, item);

CREATE TYPE total_term AS (name ident, owner ident, item ident, amount numeric);

CREATE FUNCTION running_total(total_name ident, total_owner ident, total_item ident)
RETURNS TABLE (amount numeric) LANGUAGE sql STABLE AS $$
    SELECT coalesce(sum(t.amount), 0) FROM running_totals t
    WHERE (t.name, t.owner, t.item) = (total_name, total_owner, total_item)
$$;

CREATE FUNCTION add_to_totals(terms total_term[]) RETURNS void LANGUAGE plpgsql
SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off AS $$
BEGIN
    WITH merged AS MATERIALIZED (
        SELECT change.name, change.owner, change.item, stored.ids,
               change.amount + coalesce(stored.amount, 0) AS amount
        FROM (SELECT name, owner, item, sum(amount) AS amount FROM unnest(terms)
              GROUP BY name, owner, item HAVING sum(amount) <> 0) change,
             LATERAL (SELECT array_agg(id) AS ids, sum(amount) AS amount FROM (
                 SELECT t.id, t.amount FROM running_totals t
                 WHERE (t.name, t.owner, t.item) = (change.name, change.owner, change.item)
                 FOR UPDATE SKIP LOCKED) unlocked) stored
    ), updated AS (
        UPDATE running_totals t SET amount = merged.amount
        FROM merged WHERE t.id = merged.ids[1] AND merged.amount <> 0
    ), deleted AS (
        DELETE FROM running_totals WHERE id = ANY(ARRAY(
            SELECT unnest(CASE amount WHEN 0 THEN ids ELSE ids[2:] END) FROM merged))
    )
    INSERT INTO running_totals (name, owner, item, amount)
    SELECT name, owner, item, amount FROM merged WHERE ids IS NULL;
END $$;

-- What one row adds to the totals. The triggers and the recomputation share these definitions.

CREATE FUNCTION total_terms(credit wallet_credits) RETURNS SETOF total_term
LANGUAGE sql IMMUTABLE AS $$
    SELECT (CASE WHEN credit.promotional THEN 'promotional_credit' ELSE 'cash_credit' END)::ident,
           credit.customer_id, credit.currency::ident, credit.free_minor::numeric
$$;

CREATE FUNCTION total_terms(movement fund_movements) RETURNS SETOF total_term
LANGUAGE sql IMMUTABLE AS $$
    SELECT name::ident, movement.fund_name, item::ident, sign * movement.amount_minor::numeric
    FROM (VALUES
        ('member_net', movement.customer_id, 1, movement.customer_id IS NOT NULL),
        ('member_contributed', movement.customer_id, 1, movement.type = 'income'),
        ('member_refunded', movement.customer_id, -1, movement.type ^@ 'refund'),
        ('fund_refunded', '', -1, movement.type ^@ 'refund'),
        ('fund_spent', '', -1, movement.customer_id IS NULL)
    ) terms(name, item, sign, applies) WHERE applies
$$;

CREATE FUNCTION total_terms(allocation fund_allocations) RETURNS SETOF total_term
LANGUAGE sql IMMUTABLE AS $$
    SELECT 'member_net'::ident, allocation.fund_name, allocation.customer_id,
           -allocation.amount_minor::numeric
$$;

CREATE FUNCTION is_promotion_use(promo_code text, state text) RETURNS boolean
LANGUAGE sql IMMUTABLE RETURN promo_code IS NOT NULL AND state NOT IN ('cancelled', 'expired');

CREATE FUNCTION total_credit_changes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        PERFORM add_to_totals(ARRAY(SELECT term FROM added, total_terms(added::wallet_credits) term));
    ELSE
        PERFORM add_to_totals(ARRAY(
            SELECT term FROM added, total_terms(added::wallet_credits) term
            UNION ALL
            SELECT (term.name, term.owner, term.item, -term.amount)::total_term
            FROM removed, total_terms(removed::wallet_credits) term));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER total_new_credits AFTER INSERT ON wallet_credits
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION total_credit_changes();
CREATE TRIGGER total_changed_credits AFTER UPDATE ON wallet_credits
REFERENCING OLD TABLE AS removed NEW TABLE AS added
FOR EACH STATEMENT EXECUTE FUNCTION total_credit_changes();

CREATE FUNCTION total_fund_movements() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_totals(ARRAY(SELECT term FROM added, total_terms(added::fund_movements) term));
    RETURN NULL;
END $$;
CREATE TRIGGER total_fund_movements AFTER INSERT ON fund_movements
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION total_fund_movements();

CREATE FUNCTION total_fund_allocations() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_totals(ARRAY(SELECT term FROM added, total_terms(added::fund_allocations) term));
    RETURN NULL;
END $$;
CREATE TRIGGER total_fund_allocations AFTER INSERT ON fund_allocations
REFERENCING NEW TABLE AS added FOR EACH STATEMENT EXECUTE FUNCTION total_fund_allocations();

-- Row triggers with a condition, so that an order without a promotion calls no function.
CREATE FUNCTION total_promotion_uses() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM add_to_totals(ARRAY[('promotion_uses', NEW.promo_code, '',
        CASE WHEN is_promotion_use(NEW.promo_code, NEW.state) THEN 1 ELSE -1 END)::total_term]);
    RETURN NULL;
END $$;
CREATE TRIGGER total_new_promotion_uses AFTER INSERT ON orders FOR EACH ROW
WHEN (is_promotion_use(NEW.promo_code, NEW.state)) EXECUTE FUNCTION total_promotion_uses();
CREATE TRIGGER total_changed_promotion_uses AFTER UPDATE ON orders FOR EACH ROW
WHEN (is_promotion_use(OLD.promo_code, OLD.state) <> is_promotion_use(NEW.promo_code, NEW.state))
EXECUTE FUNCTION total_promotion_uses();

-- What the cache lacks. A writer changes both sides in one commit, so the result stays valid after
-- its snapshot, and inserting it rebuilds the cache without blocking a writer.
CREATE VIEW running_total_differences AS
SELECT name, owner, item, sum(amount) AS amount
FROM (
    SELECT term.* FROM wallet_credits credit, total_terms(credit) term WHERE credit.free_minor > 0
    UNION ALL SELECT term.* FROM fund_movements movement, total_terms(movement) term
    UNION ALL SELECT term.* FROM fund_allocations allocation, total_terms(allocation) term
    UNION ALL SELECT 'promotion_uses', promo_code, '', 1 FROM orders
              WHERE is_promotion_use(promo_code, state)
    UNION ALL SELECT name, owner, item, -amount FROM running_totals
) terms
GROUP BY name, owner, item HAVING sum(amount) <> 0;

CREATE PROCEDURE rebuild_running_totals() LANGUAGE sql AS $$
    INSERT INTO running_totals (name, owner, item, amount) SELECT * FROM running_total_differences
$$;

-- `member_totals`, read from the cache if `as_of` is null.
CREATE FUNCTION cached_member_totals(fund ident, customer ident, as_of timestamptz) RETURNS TABLE (
    contributed_minor numeric, refunded_minor numeric, allocated_minor numeric, net_minor numeric
) LANGUAGE sql STABLE AS $$
    SELECT contributed.amount, refunded.amount,
           contributed.amount - refunded.amount - net.amount, net.amount
    FROM running_total('member_net', fund, customer) net,
         running_total('member_refunded', fund, customer) refunded,
         running_total('member_contributed', fund, customer) contributed
    WHERE as_of IS NULL
    UNION ALL
    SELECT * FROM member_totals(fund, customer, as_of) WHERE as_of IS NOT NULL
$$;
