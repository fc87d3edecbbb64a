/* Linked into a program or a library, this protects the process with no change to its source. */
void lastcall_protect_first(void);

/* The first priority that is not reserved, so that it comes before any global that starts a driver. */
__attribute__((constructor(101))) static void protect_first(void) { lastcall_protect_first(); }
