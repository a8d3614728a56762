-- Cancelled, replaced, deferred and partly omitted refunds, and their metadata.

ALTER TABLE refunds
    DROP CONSTRAINT known_refund_status,
    ADD CONSTRAINT known_refund_status CHECK (
        status IN ('pending', 'unknown', 'succeeded', 'failed', 'cancelled')) NOT VALID,
    ADD metadata jsonb NOT NULL DEFAULT '{}',
    ADD replaces ident,
    ADD replaced_by ident,
    ADD deferral_reason text,
    ADD deferral_count bigint NOT NULL DEFAULT 0,
    -- The provider's ids of the attempts that failed for an insufficient balance.
    ADD deferred_references jsonb,
    -- The disputed amount that a full refund left out, and where it goes if the dispute is won.
    ADD omitted_minor bigint NOT NULL DEFAULT 0,
    ADD omitted_destination text;

ALTER TABLE payment_events
    DROP CONSTRAINT known_payment_event,
    ADD CONSTRAINT known_payment_event CHECK (type IN (
        'created', 'pending', 'authorized', 'failed', 'cancelled',
        'duplicate', 'mismatch', 'double_payment', 'underpayment', 'overpayment',
        'wallet_unavailable', 'unfulfillable', 'late', 'paid',
        'refund_requested', 'refund_pending', 'refund_succeeded', 'refund_failed',
        'refund_cancelled',
        'dispute_inquiry', 'dispute_open', 'dispute_closed', 'dispute_won', 'dispute_lost'))
        NOT VALID;

-- Whether the database runs in the server process of its last heartbeat. If so, an unrecorded
-- restore is only a gap in the heartbeats, as stopped workers leave.
CREATE VIEW server_state AS
SELECT marker.id,
       coalesce((marker.object_ids, marker.server_started_at)
                = (changes.object_ids, changes.server_started_at), false) AS is_same_server
FROM database_marker marker, database_changes changes;
