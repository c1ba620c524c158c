/* What the core's functions return. Bad data is a status; a programmer's error aborts. */
#ifndef BULLA_STATUS_H
#define BULLA_STATUS_H

#define BULLA_CHECKED __attribute__((warn_unused_result))

typedef enum {
    BULLA_OK = 0,
    BULLA_MALFORMED,     /* bytes that are not in the format */
    BULLA_UNSUPPORTED,   /* a later version of the format */
    BULLA_TOO_LARGE,     /* past a limit, or past the caller's buffer */
    BULLA_OUT_OF_RANGE,  /* a value that its column cannot hold */
    BULLA_ALTERED,       /* not what was signed */
    BULLA_MISSING,       /* less than what was signed */
    BULLA_SURPLUS,       /* more than what was signed */
    BULLA_FOREIGN,       /* made for another owner, table or device */
    BULLA_BAD_SIGNATURE, /* not signed by the roster's key */
    BULLA_OUT_OF_ORDER,  /* does not continue the chain */
    BULLA_WRONG_KEY,     /* encrypted under another key */
    BULLA_NO_KEY,        /* encrypted under a key that the caller does not hold */
    BULLA_FULL,          /* a device's journal has no room until an epoch is acknowledged */
    BULLA_STORAGE,       /* a device's storage hook failed */
    BULLA_DAMAGED        /* a device's storage does not hold what was written */
} bulla_status;

/* A lowercase phrase for messages. */
const char *bulla_status_text(bulla_status status);

#endif
