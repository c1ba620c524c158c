"""A typed C header for a table."""

import re
import zlib
from collections.abc import Sequence

from pgbulla.core.device import Blob
from pgbulla.core.values import Names, slot
from pgbulla.model.schema import Column
from pgbulla.model.types import DAY, Type

_RESERVED = re.compile(
    r"alignas|alignof|asm|auto|bool|break|case|char|class|const|constexpr|continue|default|delete"
    r"|do|double|else|enum|errno|extern|false|float|for|goto|if|inline|int|linux|long|new|nullptr"
    r"|register|restrict|return|short|signed|sizeof|static|static_assert|std(in|out|err)|struct"
    r"|switch|thread_local|true|typedef|typeof|union|unix|unsigned|void|volatile|while|is_null"
    r"|bulla(_.*)?|.*_t"
)
_TEMPLATE = """\
/* Written by `bulla device`. It holds no key, and serves every device provisioned alike. */
#ifndef {NAME}_BULLA_H
#define {NAME}_BULLA_H

#include "bulla/device.h"

/* In bytes: the device's memory, the least block of storage, and a record's text and bytea. */
#define {NAME}_MEMORY_SIZE {blob.memory_size}
#define {NAME}_MIN_BLOCK_SIZE {blob.block_size}
#define {NAME}_TEXT_SIZE {blob.text_size}

typedef struct {{
{fields}}} {name}_row;

/* As bulla_device_init(). It also returns BULLA_FOREIGN for a blob with other columns. */
static inline bulla_status {name}_init(bulla_device *device, const bulla_device_config *config)
{{
    bulla_provision blob;
    const bulla_status status = bulla_provision_parse(&blob, config->blob, config->blob_size);

    if (status)
        return status;
    if (bulla_crc32(0, blob.names.bytes, blob.names.size) != {crc:#010x})
        return BULLA_FOREIGN;
    return bulla_device_init(device, config);
}}

/* As bulla_device_append(). `time` is in microseconds since 1970. */
static inline bulla_status {name}_append(bulla_device *device, int64_t time, const {name}_row *row)
{{
    const bulla_value values[] = {{
{values}    }};

    return bulla_device_append(device, time, values);
}}

#endif
"""


def identifier(name: str, prefix: str) -> str:
    """Nothing else of a user's name reaches the header."""
    word = re.sub(r"[^a-z0-9]+", "_", name.lower()).strip("_")
    usable = word[:1].isalpha() and not _RESERVED.fullmatch(word)
    return word if usable else f"{prefix}_{word}_"


def c_header(table: str, blob: Blob) -> str:
    name, columns = identifier(table, "table"), _members(Names.parse(blob.names).payload)
    shown = {member: column for member, column in columns.items() if not column.hidden}
    declared = dict(_field(member, column.type) for member, column in shown.items())
    width = max(map(len, declared), default=0)
    fields = [f"{text:{width}} /* {note} */" for text, note in declared.items()]
    flagged = [m for m, c in shown.items() if not c.not_null and not c.type.variable]
    if flagged:
        fields += ["struct {", *(f"    bool {member};" for member in flagged), "} is_null;"]
    values = []
    for member, column in columns.items():
        null = f"row->is_null.{member} ? NULL : " * (member in flagged)
        fixed = f"{{{null}(const uint8_t *)&row->{member}, {slot(column.type)[1]}}},"
        given = f"row->{member}," if column.type.variable else fixed
        values.append("{NULL, 0}, /* a column's earlier type */" if column.hidden else given)
    return _TEMPLATE.format(
        name=name,
        NAME=name.upper(),
        blob=blob,
        crc=zlib.crc32(blob.names),
        fields="".join(f"    {line}\n" for line in fields or ["uint8_t unused;"]),
        values="".join(f"        {line}\n" for line in values or ["{&row->unused, 0},"]),
    )


def _members(columns: Sequence[Column]) -> dict[str, Column]:
    members: dict[str, Column] = {}
    for column in columns:
        member = column.name if column.hidden else identifier(column.name, "column")
        members[f"{member}__{column.id}" if member in members else member] = column
    return members


def _field(member: str, type: Type) -> tuple[str, str]:
    declared, notes = f"{type.c_type} {member}", [str(type)]
    if type.variable:
        notes += ["as PostgreSQL prints it"] * type.literal + ["NULL if its bytes are"]
    elif type.size == 16:
        declared += "[16]"
        notes += ["little-endian"] * type.exact
    if type.exact and type.scale:
        notes.append(f"in units of 1e-{type.scale}")
    if type.temporal:
        notes.append(f"in {'days' if type.tick == DAY else 'microseconds'} since 1970")
    return f"{declared};", ", ".join(notes)
