"""All mutations, by subject. docs/guarantees.md describes the rule that each guard enforces."""

from proof.mutations.catalog import (
    access,
    commerce,
    consumers,
    durability,
    funds,
    ledger,
    orders,
    payments,
    refund_batches,
    refunds,
    restores,
    wallets,
)

MUTATIONS_BY_SUBJECT = {
    module.__name__.rpartition(".")[2]: module.MUTATIONS
    for module in (
        ledger,
        orders,
        payments,
        wallets,
        refunds,
        refund_batches,
        commerce,
        funds,
        access,
        consumers,
        durability,
        restores,
    )
}
ALL_MUTATIONS = [mutation for mutations in MUTATIONS_BY_SUBJECT.values() for mutation in mutations]
