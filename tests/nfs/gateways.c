#include "nfs/gateways.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define LONGEST_LINE 1024

/* NULL at the end of the log. */
static const char *await_saying(struct gateway *gateway, const char *text)
{
	for (;;) {
		size_t used = strlen(gateway->said);
		char *line =
			gateway->said + (used + LONGEST_LINE > sizeof(gateway->said) ? 0 : used);

		if (!fgets(line, LONGEST_LINE, gateway->log))
			return NULL;
		/* The runner takes "adverb:" for an explanation of the device. */
		printf("gateway %d%s", gateway->pid, strchr(line, ':') ?: line);
		if (strstr(line, text))
			return strstr(line, text) + strlen(text);
	}
}

const char *expect_said(struct gateway *gateway, const char *text)
{
	const char *rest = await_saying(gateway, text);

	if (!rest)
		fail_test("the gateway has gone without saying \"%s\"", text);
	return rest;
}

bool launch_gateway(struct gateway *gateway, const char *scheme, uint16_t server_port,
		    const char *option, const char *second)
{
	const char *adverb = getenv("ADVERB");
	char listen[32], to[32];
	int log[2];

	snprintf(listen, sizeof(listen), "%s://127.0.0.1:0", scheme);
	snprintf(to, sizeof(to), "%s://127.0.0.1:%u", *scheme == 'r' ? "tcp" : "rdma", server_port);
	expect(adverb && pipe2(log, O_CLOEXEC) == 0);
	*gateway = (struct gateway){ fork() };
	if (gateway->pid == 0) {
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		dup2(log[1], STDERR_FILENO);
		execl(adverb, adverb, "nfs-gateway", "--listen", listen, "--to", to, option, second,
		      NULL);
		_exit(EXIT_FAILURE);
	}
	close(log[1]);
	gateway->log = fdopen(log[0], "r");

	const char *url = await_saying(gateway, "listening on ");

	if (url)
		gateway->port = strtoul(strchr(strchr(url, '/'), ':') + 1, NULL, 10);
	return url;
}

int reap_gateway(struct gateway *gateway)
{
	int status;

	expect(waitpid(gateway->pid, &status, 0) > 0);
	fclose(gateway->log);
	return status;
}

void stop_gateway(struct gateway *gateway)
{
	expect_ok(kill(gateway->pid, SIGTERM));
	expect_said(gateway, "clients=");
	expect_ok(reap_gateway(gateway));
}

static int tcp_socket(void)
{
	int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);

	expect_ok(setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){ true }, sizeof(int)));
	return fd;
}

uint16_t listen_on_loopback(int *listener)
{
	struct sockaddr_in address = { AF_INET, 0, { htonl(INADDR_LOOPBACK) } };

	*listener = tcp_socket();
	expect(!bind(*listener, (struct sockaddr *)&address, sizeof(address)) &&
	       !listen(*listener, 64));
	expect_ok(getsockname(*listener, (struct sockaddr *)&address,
			      &(socklen_t){ sizeof(address) }));
	return ntohs(address.sin_port);
}

int tcp_connect(uint16_t port)
{
	struct sockaddr_in address = { AF_INET, htons(port), { htonl(INADDR_LOOPBACK) } };
	int fd = tcp_socket();

	expect_ok(connect(fd, (struct sockaddr *)&address, sizeof(address)));
	return fd;
}
