-- Checks of providers, customers' consents and saved payment methods.

CREATE TABLE provider_checks (
    provider ident PRIMARY KEY REFERENCES providers,
    checked_at timestamptz NOT NULL,
    problem text,
    saved_methods boolean NOT NULL,
    CONSTRAINT failed_check_allows_nothing CHECK (problem IS NULL OR NOT saved_methods)
);

-- The row with the highest number for a customer and provider is the one in force.
CREATE TABLE consents (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    provider ident NOT NULL REFERENCES providers,
    number bigint NOT NULL,
    granted boolean NOT NULL,
    terms text,
    key_name text NOT NULL,
    created_at timestamptz NOT NULL,
    CONSTRAINT consents_are_in_order UNIQUE (customer_id, provider, number)
);
CALL only_grows('consents');

CREATE TABLE saved_methods (
    id ident PRIMARY KEY,
    customer_id ident NOT NULL,
    provider ident NOT NULL REFERENCES providers,
    consent_id ident NOT NULL REFERENCES consents,
    payment_id ident NOT NULL REFERENCES payment_intents,
    token bytea NOT NULL,
    created_at timestamptz NOT NULL,
    CONSTRAINT one_method_per_provider UNIQUE (customer_id, provider)
);

CREATE FUNCTION require_recurring(customer text, provider_name text) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM provider_checks WHERE provider = provider_name AND saved_methods)
    THEN
        PERFORM refuse('recurring_needs_check', 'the provider has not passed its check');
    END IF;
    IF (SELECT granted FROM consents WHERE customer_id = customer AND provider = provider_name
        ORDER BY number DESC LIMIT 1) IS NOT TRUE
    THEN
        PERFORM refuse('recurring_needs_consent', 'the customer has no consent in force');
    END IF;
END $$;

CREATE FUNCTION row_requires_recurring() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM require_recurring(NEW.customer_id, NEW.provider);
    RETURN NULL;
END $$;

CREATE TRIGGER method_is_allowed AFTER INSERT OR UPDATE OF customer_id, provider ON saved_methods
FOR EACH ROW EXECUTE FUNCTION row_requires_recurring();
CREATE TRIGGER charge_is_allowed AFTER INSERT OR UPDATE OF off_session ON payment_intents
FOR EACH ROW WHEN (NEW.off_session) EXECUTE FUNCTION row_requires_recurring();
