/* Preloaded, this protects a program whose source is not here, just before its `main`. */
#include "protect.h"

__attribute__((constructor)) static void protect_first(void) { protect_if_asked(); }
