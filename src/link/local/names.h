/*
 * Sets of processes with no registry: each member binds a socket whose name ends in a number below
 * ADV_SLOTS, and anyone can find the members by trying every number.
 */
#pragma once

#include "link/local/shared.h"

/* Returns the socket, -EADDRINUSE, or another error that it has explained. */
int adv_name_hold(const char *set, uint32_t number);
/* Fills in which numbers are held. Returns how many, or an error that it has explained. */
int adv_name_scan(const char *set, bool held[ADV_SLOTS]);

int adv_hold_xrc_domain(uint64_t id, bool *existed);
