"""Views and reference tables for clients. A served table is its own twin: see wrapper/tables.c."""

from collections.abc import Mapping

from pgbulla.manifest.state import Manifest
from pgbulla.model.relations import ReferenceDefinition
from pgbulla.query.evaluator import Evaluator
from pgbulla.query.relations.mirror import Mirror, Twin, add_constraint
from pgbulla.read.objects import Catalog


class ServedMirror(Mirror):
    """One whose definition failed its check is a table with no columns, which says so if read."""

    def __init__(self, keeper: Evaluator) -> None:
        super().__init__(keeper)
        self._failing: dict[int, str] = {}

    def update(self, manifest: Manifest, catalog: Catalog) -> None:
        while self._failing:
            oid, name = self._failing.popitem()
            self._remove(name)
            del self.twins[oid]
        super().update(manifest, catalog)
        causes = {id(catalog.closed[name]): name for name in catalog.damaged}
        for name, error in self.closed.items():
            if cause := causes.get(id(error)):
                self._failing[oid := self._evaluator.create_table("public", name, [])] = name
                self.twins[oid] = Twin(cause, [])

    def _remove(self, name: str) -> None:
        self._evaluator.drop_table("public", name)

    def _make_twin(self, stored: int, table: ReferenceDefinition) -> int:
        self._evaluator.run(f"CALL pg_bulla.attach({stored:d})")
        return stored

    def _add_foreign_keys(self, name: str, keys: Mapping[str, str]) -> None:
        script = [add_constraint(name, key, f"{text} NOT VALID") for key, text in keys.items()]
        self._evaluator.run("; ".join([*script, f"CALL pg_bulla.trust_keys({self.stored[name]})"]))
