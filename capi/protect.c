/* Linked into a program or a library, this protects the process with no change to its source. */
#include <stdio.h>

#include "lastcall.h"

/* The first priority that is not reserved, so that it comes before any global that starts a driver. */
__attribute__((constructor(101))) static void protect_first(void) {
    if (lastcall_protect() != LASTCALL_OK) fprintf(stderr, "%s\n", lastcall_last_error());
}
