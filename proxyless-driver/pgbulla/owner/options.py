"""ALTER TABLE SET and RESET."""

from collections.abc import Mapping

from pgbulla.errors import ProgrammingError
from pgbulla.manifest import corrections
from pgbulla.model import skipping
from pgbulla.model.terms.declare import OPTIONS, describe
from pgbulla.owner.admin import amend_corrections, amend_skipping, amend_terms, amending
from pgbulla.owner.maintain import maintain
from pgbulla.owner.packing import set_storage
from pgbulla.read.session import Session


def alter_options(session: Session, table_name: str, changes: Mapping[str, str]) -> list[str]:
    """Sets options, or resets those that are empty. Returns what they newly reveal."""
    if "storage" in changes:
        if len(changes) > 1:
            raise ProgrammingError("storage takes many transactions to change, so set it alone")
        set_storage(session, table_name, changes["storage"].lower() or "rows")
        return []
    terms = {name: text for name, text in changes.items() if name in OPTIONS}
    with amending(session, "ACCESS EXCLUSIVE") if terms else amending(session) as amendment:
        new = old = amendment.snapshot.table(table_name)
        if corrections.OPTION in changes:
            amend_corrections(amendment, table_name, corrections.is_on(changes[corrections.OPTION]))
        if skipping.OPTION in changes:
            new = amend_skipping(amendment, table_name, changes[skipping.OPTION])
        if terms:
            options = {name: text for name, text in {**old.term_options, **terms}.items() if text}
            new = amend_terms(amendment, table_name, options)
    if terms:
        maintain(session, table_name)
    return [
        *describe([term for term in new.terms if term not in old.terms]),
        *skipping.describe(column for column in new.skipping if column not in old.skipping),
    ]
