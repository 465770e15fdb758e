/* No shell sees a remote source, so its wildcards are ours to expand. */
#pragma once

#include "copy/names.h"

/* Adds the paths that match @source; or @source itself, if a file has that name or none matches. */
void adv_cp_expand(struct adv_cp_paths *paths, const char *source);
