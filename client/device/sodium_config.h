/* What libsodium's configure script would define. Give it to its sources with -include. */
#include <string.h>

#include "wipe.h"

#define CONFIGURED 1
#define NATIVE_LITTLE_ENDIAN 1
#define HAVE_WEAK_SYMBOLS 1
#define HAVE_INLINE_ASM 1
#define HAVE_EXPLICIT_BZERO 1
#define explicit_bzero bulla_wipe
/* ChaCha20 clears two blocks for each record. */
#define memset(bytes, value, size)                                                                 \
    ((value) ? (void)memset(bytes, value, size) : bulla_wipe(bytes, size))
