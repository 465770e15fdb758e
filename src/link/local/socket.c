#include "link/local/socket.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "base/sys.h"
#include "explain/explain.h"

#define PREFIX "\0adverb/"

union rights {
	struct cmsghdr header;
	char room[CMSG_SPACE(ADV_MOST_FDS * sizeof(int))];
};

int adv_socket_open(int type)
{
	int fd = (int)ADV_SYSCALL(socket, AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

	return fd < 0 ? adv_refuse_resource(fd, "a socket") : fd;
}

static ADV_PRINTF(3, 0) int call_with_name(long call, int fd, const char *format, va_list values)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX, .sun_path = PREFIX };
	char *name = address.sun_path + sizeof(PREFIX) - 1;

	vsnprintf(name, sizeof(address.sun_path) - sizeof(PREFIX), format, values);
	return (int)adv_sys_result(
		syscall(call, fd, &address, name + strlen(name) - (char *)&address));
}

int adv_socket_bind(int fd, const char *format, ...)
{
	va_list values;

	va_start(values, format);

	int error = call_with_name(SYS_bind, fd, format, values);

	va_end(values);
	return error;
}

int adv_socket_connect(int fd, const char *format, ...)
{
	va_list values;

	va_start(values, format);

	int error = call_with_name(SYS_connect, fd, format, values);

	va_end(values);
	return error;
}

int adv_socket_check_user(int fd, pid_t *pid)
{
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t size = sizeof(peer);

	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size);
	*pid = peer.pid;
	if (peer.uid == geteuid())
		return 0;
	return adv_refuse(EACCES, ADV_WHY_OTHER_USER,
			  "the peer (pid %d) runs as uid %u and this process as uid %u. The device "
			  "connects only one user's processes, so run both ends as the same user.",
			  peer.pid, peer.uid, geteuid());
}

int adv_socket_send(int fd, const void *message, size_t size, const int *fds, unsigned fd_count)
{
	union rights rights = { .room = { 0 } };
	struct iovec part = { (void *)message, size };
	struct msghdr header = { .msg_iov = &part, .msg_iovlen = 1 };

	if (fd_count) {
		rights.header = (struct cmsghdr){ .cmsg_len = CMSG_LEN(fd_count * sizeof(int)),
						  .cmsg_level = SOL_SOCKET,
						  .cmsg_type = SCM_RIGHTS };
		memcpy(rights.room + CMSG_LEN(0), fds, fd_count * sizeof(int));
		header.msg_control = &rights;
		header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}

	long sent = ADV_SYSCALL(sendmsg, fd, &header, MSG_NOSIGNAL);

	return sent < 0 ? (int)sent : 0;
}

int adv_socket_receive(int fd, void *message, size_t size, int fds[ADV_MOST_FDS])
{
	union rights rights = { .room = { 0 } };
	struct iovec part = { message, size };
	struct msghdr header = { .msg_iov = &part,
				 .msg_iovlen = 1,
				 .msg_control = fds ? &rights : NULL,
				 .msg_controllen = fds ? sizeof(rights) : 0 };
	int length = (int)ADV_SYSCALL(recvmsg, fd, &header, MSG_CMSG_CLOEXEC);

	if (!fds)
		return length;
	memset(fds, -1, ADV_MOST_FDS * sizeof(int));
	if (length >= 0 && header.msg_controllen && rights.header.cmsg_type == SCM_RIGHTS)
		memcpy(fds, rights.room + CMSG_LEN(0), rights.header.cmsg_len - CMSG_LEN(0));
	return length;
}
