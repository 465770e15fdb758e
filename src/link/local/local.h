/* The link between processes on one host. docs/architecture.md describes it. */
#pragma once

#include "device/link.h"

extern const struct adv_link adv_local_link;
