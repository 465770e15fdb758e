/*
 * The connection manager's transport between the processes of one host. It needs no daemon and no
 * files: ports are names of abstract Unix sockets (cm_ports.c), which vanish with their process,
 * and messages travel over connections to those sockets (cm_wire.c).
 */
#pragma once

#include "cm/transport.h"

extern const struct adv_cm_transport adv_local_cm;

/* In a fork child: closes every socket, and tells nobody. */
void adv_local_cm_forget_all(void);
