/*
 * Joins a client to the server, and parts them. A client hears nothing until the server has
 * answered: an RDMA request is accepted only then, and a TCP client is not read from before.
 */
#include "nfs/session.h"

#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/sys.h"

/* Linux's client grants no more. */
#define BACKWARD_CREDITS 16

void adv_session_wake(struct adv_session *session)
{
	if (session->is_due)
		return;
	session->is_due = true;
	session->gateway->due_count++;
	TAILQ_INSERT_TAIL(&session->gateway->due, session, due_link);
}

void adv_session_end(struct adv_session *session, const char *why, int error)
{
	if (session->ended)
		return;
	session->ended = true;
	if (why)
		adv_gateway_complain(session->gateway, "%s: dropped: %s (%s).", session->name, why,
				     strerror(-error));
	else if (session->gateway->settings->trace)
		adv_gateway_say("%s: disconnected", session->name);
	adv_session_wake(session);
}

/* TCP */

int adv_open_onward_socket(int family, bool reserved_port)
{
	struct sockaddr_storage any = { .ss_family = family };
	int fd = socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

	if (fd < 0)
		return -errno;
	/* Give up in 7 s: by then the RDMA client's request is going stale. */
	adv_sys_set_option(fd, IPPROTO_TCP, TCP_SYNCNT, 2);
	if (reserved_port && bindresvport_sa(fd, (struct sockaddr *)&any)) {
		int error = -errno;

		close(fd);
		return error;
	}
	return fd;
}

static int watch_socket(struct adv_session *session)
{
	struct epoll_event event = { EPOLLIN | EPOLLOUT | EPOLLRDHUP | EPOLLET, { session } };
	/* Closing resets: a call left in the socket must not reach the server after its repeat. */
	struct linger abort = { .l_onoff = true };
	int fd = session->stream.fd;

	if (setsockopt(fd, SOL_SOCKET, SO_LINGER, &abort, sizeof(abort)))
		return -errno;
	adv_sys_set_option(fd, IPPROTO_TCP, TCP_NODELAY, true);
	adv_sys_set_option(fd, SOL_SOCKET, SO_KEEPALIVE, true);
	adv_sys_set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, 60);
	adv_sys_set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, 10);
	return epoll_ctl(session->gateway->epoll, EPOLL_CTL_ADD, fd, &event) ? -errno : 0;
}

static int connect_by_tcp(struct adv_session *session)
{
	const struct addrinfo *server = session->server;
	int fd = adv_open_onward_socket(server->ai_family,
					session->gateway->settings->reserved_port);

	if (session->stream.fd >= 0)
		close(session->stream.fd);
	session->stream.fd = fd;
	if (fd < 0)
		return fd;
	if (connect(fd, server->ai_addr, server->ai_addrlen) && errno != EINPROGRESS)
		return -errno;
	return watch_socket(session);
}

/* RDMA */

static void try_next_address(struct adv_session *session, const char *why);

/* libadverb-rpc has no sentence for its own allocations, and leaves whichever came before. */
static const char *explain(int error, const char *why)
{
	return error == -ENOMEM && !strstr(why, "memory") ? "Out of memory." : why;
}

static void join(struct adv_session *session)
{
	session->joined = true;
	if (session->gateway->settings->trace) {
		const struct adverb_rpc_info *info = adverb_rpc_info(session->rpc);

		adv_gateway_say("%s: connected: inline %zu B out and %zu B in, %s invalidation",
				session->name, info->send_size, info->receive_size,
				info->remote_invalidation ? "remote" : "local");
	}
	adv_session_wake(session);
}

static void established(struct adverb_rpc *rpc, void *session)
{
	(void)rpc;
	join(session);
}

static void ended(struct adverb_rpc *rpc, int error, void *context)
{
	struct adv_session *session = context;
	char why[sizeof(adverb_rpc_info(rpc)->why)];

	snprintf(why, sizeof(why), "%s", explain(error, adverb_rpc_info(rpc)->why));
	if (!session->joined && !session->gateway->settings->listens_on_rdma && !session->ended) {
		try_next_address(session, why);
		return;
	}
	if (error != -ECONNRESET && !session->ended)
		adv_gateway_complain(session->gateway, "%s: dropped: %s", session->name, why);
	adv_session_end(session, NULL, 0);
}

static struct adverb_rpc_options rpc_options(struct adv_session *session)
{
	const struct adv_gateway_settings *settings = session->gateway->settings;

	return (struct adverb_rpc_options){
		.credits = settings->credits,
		.backward_credits = BACKWARD_CREDITS,
		.max_message = ADV_NFS_MAX_MESSAGE,
		.called = adv_relay_rdma_call,
		.established = settings->listens_on_rdma ? NULL : established,
		.ended = ended,
		.context = session,
	};
}

static int connect_by_rdma(struct adv_session *session)
{
	struct adverb_rpc_options options = rpc_options(session);
	char host[NI_MAXHOST];
	uint16_t port = adv_host_and_port(session->server->ai_addr, host);

	adverb_rpc_close(session->rpc);
	session->rpc = NULL;
	return adverb_rpc_connect(session->gateway->loop, host, port, &options, &session->rpc);
}

static void accept_rdma(struct adv_session *session)
{
	struct adverb_rpc_options options = rpc_options(session);
	struct adverb_conn *request = session->request;

	session->request = NULL;

	int error = adverb_rpc_accept(session->gateway->loop, request, &options, &session->rpc);

	if (!error) {
		join(session);
		return;
	}
	adv_gateway_complain(session->gateway, "%s: cannot accept: %s", session->name,
			     explain(error, adverb_why()));
	adv_session_end(session, NULL, 0);
}

static void probed(struct adverb_request *probe, int error)
{
	(void)error;
	ADV_CONTAINER(probe, struct adv_session, probe)->probing = false;
}

/*
 * RDMA has no keep-alive, so a peer that crashes would keep its session for ever. An empty WRITE
 * needs no key and takes no receive, but it must be acknowledged.
 */
void adv_session_probe(struct adv_session *session)
{
	if (!session->joined || session->ended || session->probing)
		return;
	session->probe = (struct adverb_request){ .operation = ADVERB_WRITE, .done = probed };
	session->probing = adverb_post(adverb_rpc_conn(session->rpc), &session->probe) == 0;
}

/* Both */

/* @why the last one failed, if one was tried. */
static void try_next_address(struct adv_session *session, const char *why)
{
	const struct adv_gateway_settings *settings = session->gateway->settings;
	char address[ADV_ENDPOINT_TEXT];

	while (!session->server || session->server->ai_next) {
		session->server = session->server ? session->server->ai_next : settings->to;

		int error = settings->listens_on_rdma ? connect_by_tcp(session)
						      : connect_by_rdma(session);

		if (!error)
			return;
		why = settings->listens_on_rdma ? strerror(-error) : explain(error, adverb_why());
	}
	adv_endpoint_text(session->server->ai_addr, address);
	adv_gateway_complain(session->gateway, "%s: dropped: cannot reach the server at %s: %s",
			     session->name, address, why);
	adv_session_end(session, NULL, 0);
}

void adv_session_start(struct adv_gateway *gateway, const char *name, struct adverb_conn *request,
		       int fd)
{
	struct adv_session *session = calloc(1, sizeof(*session));

	if (!session) {
		adv_gateway_complain(gateway, "%s: dropped: out of memory.", name);
		if (request)
			adverb_close(request);
		else
			close(fd);
		return;
	}
	session->gateway = gateway;
	session->busy_ns = adv_now_ns();
	snprintf(session->name, sizeof(session->name), "%s", name);
	TAILQ_INIT(&session->exchanges);
	adv_stream_init(&session->stream, fd);
	session->request = request;
	TAILQ_INSERT_TAIL(&gateway->sessions, session, link);
	gateway->session_count++;

	int error = request ? 0 : watch_socket(session);

	if (error)
		adv_session_end(session, "cannot watch its socket", error);
	else
		try_next_address(session, NULL);
}

void adv_session_notice(struct adv_session *session, uint32_t events)
{
	int error = 0;

	if (session->ended)
		return;
	if (events & (EPOLLERR | EPOLLHUP | EPOLLRDHUP)) {
		getsockopt(session->stream.fd, SOL_SOCKET, SO_ERROR, &error,
			   &(socklen_t){ sizeof(error) });
		error = error ?: ECONNRESET;
		if (session->request)
			try_next_address(session, strerror(error));
		else
			adv_session_end(session, adv_why_tcp_ended(-error), -error);
		return;
	}
	session->stream.readable |= events & EPOLLIN;
	session->stream.writable |= events & EPOLLOUT;
	if (session->request)
		accept_rdma(session);
	adv_session_wake(session);
}

static void free_session(struct adv_session *session)
{
	struct adv_gateway *gateway = session->gateway;

	if (session->stream.fd >= 0)
		close(session->stream.fd);
	adv_add_counters(&gateway->of_the_departed, session->rpc);
	adverb_close(session->request);
	adverb_rpc_close(session->rpc);
	adv_relay_forget(session);
	TAILQ_REMOVE(&gateway->sessions, session, link);
	gateway->session_count--;
	free(session);
}

void adv_session_serve(struct adv_session *session)
{
	TAILQ_REMOVE(&session->gateway->due, session, due_link);
	session->gateway->due_count--;
	session->is_due = false;
	if (session->ended)
		free_session(session);
	else if (session->joined && adv_relay(session))
		adv_session_wake(session);
}
