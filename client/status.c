#include "bulla/status.h"

const char *bulla_status_text(bulla_status status)
{
    switch (status) {
    case BULLA_OK:
        return "ok";
    case BULLA_MALFORMED:
        return "malformed";
    case BULLA_UNSUPPORTED:
        return "in an unknown format version";
    case BULLA_TOO_LARGE:
        return "too large";
    case BULLA_OUT_OF_RANGE:
        return "out of range";
    case BULLA_ALTERED:
        return "not what was signed";
    case BULLA_MISSING:
        return "incomplete";
    case BULLA_SURPLUS:
        return "more than what was signed";
    case BULLA_FOREIGN:
        return "made for another owner, table or device";
    case BULLA_BAD_SIGNATURE:
        return "not signed by the enrolled key";
    case BULLA_OUT_OF_ORDER:
        return "not a continuation of the chain";
    case BULLA_WRONG_KEY:
        return "encrypted under another key";
    case BULLA_NO_KEY:
        return "encrypted under a key that is not held";
    case BULLA_FULL:
        return "the journal is full";
    case BULLA_STORAGE:
        return "the storage failed";
    case BULLA_DAMAGED:
        return "the journal is damaged";
    }
    return "unknown status";
}
