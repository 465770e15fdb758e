/* Gateways as child processes, and TCP sockets to reach them and to be reached by them. */
#pragma once

#include <stdio.h>

#include "support/test.h"

#define LAST_FRAGMENT 0x80000000U

struct gateway {
	pid_t pid;
	FILE *log;
	uint16_t port;
	char said[8192]; /* The latest of what has been read from the log */
};

/*
 * @scheme is the one to listen on. Only with an @option is there a @second. Returns false if the
 * gateway exits before it listens.
 */
bool launch_gateway(struct gateway *gateway, const char *scheme, uint16_t server_port,
		    const char *option, const char *second);

/* Returns its wait status. */
int reap_gateway(struct gateway *gateway);
void stop_gateway(struct gateway *gateway);

/* Skips to the next line of the log that has @text, and returns what follows that. */
const char *expect_said(struct gateway *gateway, const char *text);

/* Returns the port. */
uint16_t listen_on_loopback(int *listener);
int tcp_connect(uint16_t port);
