/*
 * Two shells stand between us and the other host's adverb. The local one runs the user's -e
 * command, and gets everything else as "$@". The remote one gets a single line, in which every word
 * is quoted. ssh itself may paste the host and user into a ProxyCommand, so those hold only
 * harmless characters.
 */
#include "remote/ssh.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"

#define ALPHANUMERIC "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define HOST_CHARACTERS ALPHANUMERIC ".-_+:%"
#define USER_CHARACTERS ALPHANUMERIC ".-_+@\\"

/* What ssh_config sets for a person's login would break ours, or open more than it needs. */
#define DEFAULT_SSH \
	"ssh -a -T -x -oClearAllForwardings=yes -oPermitLocalCommand=no -oRemoteCommand=none"

/* Its first byte occurs only once, so a search for it never has to back up. */
static const char greeting[] = "\1adverb is here\n";

enum {
	MAX_WORDS = 128,
	MAX_LOGIN = 512,
	MAX_CHATTER = ADV_MIB,
	PATIENCE_MS = 2000,
	/* The exit statuses of a shell and of ssh. */
	CANNOT_RUN = 126,
	NOT_FOUND = 127,
	SSH_FAILED = 255,
	ON_TERMINAL = 99, /* Our own */
};

struct login {
	char text[MAX_LOGIN];
	const char *user; /* Or NULL */
	const char *host;
};

static bool is_made_of(const char *word, const char *characters)
{
	return *word && *word != '-' && !word[strspn(word, characters)];
}

static bool parse_login(struct login *login, const char *text)
{
	if (snprintf(login->text, sizeof(login->text), "%s", text) >= (int)sizeof(login->text))
		return false;

	char *at = strrchr(login->text, '@');
	char *host = at ? at + 1 : login->text;
	size_t length = strlen(host);

	if (at)
		*at = '\0';
	if (host[0] == '[' && host[length - 1] == ']') {
		host[length - 1] = '\0';
		host++;
	}
	login->user = at ? login->text : NULL;
	login->host = host;
	return is_made_of(host, HOST_CHARACTERS) &&
	       (!login->user || is_made_of(login->user, USER_CHARACTERS));
}

/* Between single quotes, fish still reads backslashes and csh reads '!'. All agree outside them. */
static void put_quoted(FILE *line, const char *word)
{
	fputc('\'', line);
	for (; *word; word++)
		fprintf(line, strchr("'\\!", *word) ? "'\\%c'" : "%c", *word);
	fputs("' ", line);
}

/* The caller frees the result. NULL if memory runs out. */
static char *remote_command(const char *program, const char *const arguments[])
{
	char *text = NULL;
	size_t length;
	FILE *line = open_memstream(&text, &length);

	if (!line)
		return NULL;
	if (strncmp(program, "~/", 2) == 0) {
		fputs("~/", line);
		program += 2;
	}
	put_quoted(line, program);
	while (*arguments)
		put_quoted(line, *arguments++);

	bool is_cut = ferror(line);

	if (fclose(line) == 0 && !is_cut)
		return text;
	free(text);
	return NULL;
}

static int spawn(struct adv_remote *remote, const char *const words[])
{
	posix_spawn_file_actions_t actions;
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0)
		return -errno;
	posix_spawn_file_actions_init(&actions);

	int error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);

	if (!error)
		error = posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
	if (!error)
		error = posix_spawn(&remote->pid, words[0], &actions, NULL, (char **)words,
				    environ);
	posix_spawn_file_actions_destroy(&actions);
	close(ends[1]);
	if (error)
		close(ends[0]);
	remote->fd = ends[0];
	return -error;
}

static int spawn_ssh(struct adv_remote *remote, const struct adv_ssh *ssh,
		     const struct login *login, const char *command)
{
	const char *words[MAX_WORDS] = { "/bin/sh", "-c", NULL, "adverb" };
	size_t count = 4;
	char *script;

	for (const char *const *option = ssh->options; option && *option; option++) {
		if (count + 5 >= MAX_WORDS)
			return -E2BIG;
		words[count++] = *option;
	}
	if (login->user) {
		words[count++] = "-l";
		words[count++] = login->user;
	}
	words[count++] = login->host;
	words[count] = command;
	/* Through env, so that the command may begin with assignments and still replace the shell.
	 */
	if (!command || asprintf(&script, "exec env %s \"$@\"", ssh->command ?: DEFAULT_SSH) < 0)
		return -ENOMEM;
	words[2] = script;

	int result = spawn(remote, words);

	free(script);
	return result;
}

/* Byte by byte, since what follows belongs to the caller. */
static bool await_greeting(int fd)
{
	size_t matched = 0;
	char byte;

	for (size_t seen = 0; greeting[matched]; seen++) {
		if (seen == MAX_CHATTER || TEMP_FAILURE_RETRY(read(fd, &byte, 1)) != 1)
			return false;
		matched = byte == greeting[matched] ? matched + 1 : byte == greeting[0];
	}
	return true;
}

static void explain_silence(int status, const char *host, char *problem, size_t size)
{
	int code = WIFEXITED(status) ? WEXITSTATUS(status) : -1;

	if (code == NOT_FOUND || code == CANNOT_RUN)
		snprintf(problem, size,
			 "adverb was not found on %s, or cannot be run there (or ssh here). "
			 "Install it, or give its path with --remote-adverb.",
			 host);
	else if (code == SSH_FAILED)
		snprintf(problem, size, "ssh could not log in to %s.", host);
	else if (code == ON_TERMINAL)
		snprintf(problem, size, "adverb on %s has been given a terminal. Give ssh -T.",
			 host);
	else
		snprintf(problem, size,
			 "adverb on %s did not answer (%s %d). It may be an older version.", host,
			 code < 0 ? "signal" : "exit status", code < 0 ? WTERMSIG(status) : code);
}

bool adv_remote_start(struct adv_remote *remote, const struct adv_ssh *ssh, const char *login,
		      const char *const arguments[], char *problem, size_t size)
{
	struct login parsed;

	if (!parse_login(&parsed, login)) {
		snprintf(problem, size, "\"%s\" is not of the form [user@]host.", login);
		return false;
	}

	char *command = remote_command(ssh->adverb ?: "adverb", arguments);
	int result = spawn_ssh(remote, ssh, &parsed, command);

	free(command);
	if (result < 0) {
		snprintf(problem, size, "cannot start ssh: %s.", strerror(-result));
		return false;
	}
	if (await_greeting(remote->fd))
		return true;
	explain_silence(adv_remote_finish(remote), parsed.host, problem, size);
	return false;
}

bool adv_remote_greet(int fd)
{
	if (isatty(fd))
		exit(ON_TERMINAL);
	return write(fd, greeting, strlen(greeting)) == (ssize_t)strlen(greeting);
}

int adv_remote_finish(struct adv_remote *remote)
{
	int status = 0;

	close(remote->fd);
	for (int waited_ms = 0; waitpid(remote->pid, &status, WNOHANG) == 0; waited_ms++) {
		if (waited_ms == PATIENCE_MS)
			kill(remote->pid, SIGKILL);
		poll(NULL, 0, 1);
	}
	return status;
}

/* SSH_CONNECTION is the client's address and port, then the server's. */
bool adv_remote_came_to(const char *address)
{
	char server[64];

	return sscanf(getenv("SSH_CONNECTION") ?: "", "%*s %*s %63s", server) == 1 &&
	       strcmp(server, address) == 0;
}
