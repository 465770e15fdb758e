/* Persistent memory, for the other kinds' sake. */
#pragma once

#include "memory/maps.h"

/* Whether @mapping is of a DAX character device, for which msync(2) does not work. */
bool adv_is_devdax(const struct adv_mapping *mapping);
