"""The PostgreSQL that the wheel of `make wheel` carries, with the extension and the wrapper."""

import fcntl
import os
import shutil
from functools import cache
from pathlib import Path

_SITE = Path(__file__).resolve().parents[2]
_PROGRAMS = Path("pgbulla", "postgresql")
# auditwheel's folder, which the programs name relative to themselves.
_LIBRARIES = Path("pgbulla.libs")
SHARED = Path("/var/lib/bulla")


def in_use() -> bool:
    return not os.environ.get("PG_CONFIG") and (_SITE / _PROGRAMS).is_dir()


def hidden_by_root(directory: Path) -> bool:
    """Whether the account that runs a server for root cannot enter it."""
    paths = directory, *directory.parents
    return os.geteuid() == 0 and not all(path.stat().st_mode & 0o001 for path in paths)


@cache
def pg_config() -> Path:
    site = _shared_copy() if hidden_by_root(_SITE / _PROGRAMS) else _SITE
    return next((site / _PROGRAMS).glob("usr/lib/postgresql/*/bin/pg_config"))


def _shared_copy() -> Path:
    copy = SHARED / f"programs-{(_SITE / _PROGRAMS / 'digest').read_text().strip()}"
    if not copy.exists():
        SHARED.mkdir(mode=0o755, exist_ok=True)
        with (SHARED / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not copy.exists():
                _copy_for_all(copy)
    return copy


def _copy_for_all(copy: Path) -> None:
    draft = copy.with_suffix(".draft")
    for part in (_PROGRAMS, _LIBRARIES):
        shutil.copytree(_SITE / part, draft / part, dirs_exist_ok=True)
    for path in (SHARED, draft, *draft.rglob("*")):
        path.chmod(0o755)
    draft.rename(copy)
