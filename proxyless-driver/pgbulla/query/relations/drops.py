"""DROP TABLE, which may name both kinds of table. A sealed one goes at once, with its views."""

from dataclasses import replace

from pgbulla.model.relations import with_dependents
from pgbulla.owner import admin, objects
from pgbulla.query.executor import Demands, Executor
from pgbulla.query.plan import statement as statements
from pgbulla.query.plan.lexer import quote
from pgbulla.query.relations.changes import change
from pgbulla.query.relations.statements import Target


def drop_tables(executor: Executor, statement: statements.Statement, demands: Demands) -> list[str]:
    """Returns notices."""
    names, if_exists = statements.drop_tables(statement)
    cascade, relations = statement.tokens[-1].means("cascade"), executor.relations
    executor.session.keyring.require_owner()
    manifest, notices = executor.refresh(), []
    ours = [name for name in names if name in relations.catalog]
    # One that this transaction has dropped is still in the manifest.
    gone = relations.draft.definitions.keys() - manifest.tables.keys()
    sealed = [name for name in names if name not in ours and not (if_exists and name in gone)]
    if ours:
        text = f"DROP TABLE {', '.join(map(quote, ours))}" + " CASCADE" * cascade
        target = Target("table", ours[0])
        notices = change(executor, statements.parse(text), target, [None], demands).notices
    if not sealed:
        return notices
    draft, views = relations.draft, relations.catalog.views
    dependents = with_dependents(sealed, views) & views.keys()
    if not cascade:
        objects.refuse_dependents(dependents)
    dropped = [name for name, new in draft.definitions.items() if not new]
    admin.drop_tables(executor.session, sealed, if_exists, cascade, dropped)
    if draft:
        # The views that went with the tables must not look like another writer's work.
        taken = manifest.views.items() - executor.session.manifest.views.items()
        definitions = {**draft.definitions, **dict.fromkeys(dependents)}
        basis = dict(draft.basis.items() - taken)
        relations.draft = replace(draft, definitions=definitions, basis=basis)
    for name in sealed:
        executor.uncommitted.pop(name, None)
        executor.drafts.pop(name, None)
    return notices + [f"drop cascades to view {name}" for name in sorted(dependents)]
