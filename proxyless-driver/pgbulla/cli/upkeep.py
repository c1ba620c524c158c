"""Filling in the terms of several tables, for the commands that leave some absent."""

from collections.abc import Iterable, Iterator

from tqdm import tqdm

from pgbulla.cli import say
from pgbulla.errors import VerificationError
from pgbulla.owner.maintain import Work, maintain
from pgbulla.read.session import Session


def maintain_each(session: Session, names: Iterable[str]) -> Iterator[tuple[str, Work]]:
    """A table that fails a check holds up no other. The last such failure is raised at the end."""
    failure = None
    for name in names:
        try:
            with tqdm(
                desc=name, unit=" records", unit_scale=True, disable=None, leave=False
            ) as bar:
                work = maintain(session, name, bar.update)
        except VerificationError as error:
            if failure:
                say(f"bulla: verification failed: {failure}")
            failure = error
        else:
            yield name, work
    if failure:
        raise failure
