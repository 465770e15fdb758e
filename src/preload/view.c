/*
 * An open file of the view is a sealed memfd that holds its text, so reading, seeking and closing
 * need no hooks, and nothing outlives the process. The memfd's mode and modification time say which
 * node it stands for. There is thus no table of descriptors to keep true across dup, fork and exec.
 */
#include "preload/view.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "base/util.h"

#define MARK_NANOSECONDS 479120049 /* Arbitrary */
#define ATTRIBUTE_SIZE 4096	   /* What sysfs reports for every file */

atomic_bool adv_view_directory_opened;

static adv_node marked_node(const struct stat *status)
{
	bool marked = status->st_mode == ADV_VIEW_FD_MODE && status->st_nlink == 0 &&
		      status->st_mtim.tv_nsec == MARK_NANOSECONDS;

	return marked && adv_node_exists(status->st_mtim.tv_sec) ? status->st_mtim.tv_sec : 0;
}

adv_node adv_view_node_of(int fd)
{
	struct stat status = { 0 };

	return ADV_SYSCALL(fstat, fd, &status) == 0 ? marked_node(&status) : 0;
}

/* 0 if @directory has no entry of that name. */
static adv_node find_entry(adv_node directory, const char *wanted, size_t length)
{
	char name[ADV_VIEW_NAME_SIZE];
	adv_node entry = 0;

	if (length <= 2 && memcmp(wanted, "..", length) == 0)
		return length == 2 ? adv_node_parent(directory) : directory;
	while ((entry = adv_node_next(directory, entry))) {
		adv_node_name(entry, name);
		if (strlen(name) == length && memcmp(name, wanted, length) == 0)
			break;
	}
	return entry;
}

int adv_view_find(int at, const char *path, int flags, adv_node *node)
{
	*node = path[0] == '/' ? adv_node_root : adv_view_node_of(at);
	if (!*node || (!path[0] && !(flags & AT_EMPTY_PATH)))
		return -ENOENT;
	while (*path) {
		if (!S_ISDIR(adv_node_mode(*node)))
			return -ENOTDIR;
		path += strspn(path, "/");

		size_t length = strcspn(path, "/");

		*node = find_entry(*node, path, length);
		path += length;
		if (!*node)
			return -ENOENT;
		/* The only link names the driver, and no kernel driver is there to be found. */
		if (S_ISLNK(adv_node_mode(*node)) && (*path || !(flags & AT_SYMLINK_NOFOLLOW)))
			return -ENOENT;
	}
	return 0;
}

static int open_marked(adv_node node, const char *text, size_t length, bool close_on_exec)
{
	const struct timespec times[] = { { 0 }, { node, MARK_NANOSECONDS } };
	int fd = (int)ADV_SYSCALL(memfd_create, "adverb-view",
				  MFD_ALLOW_SEALING | (close_on_exec ? MFD_CLOEXEC : 0));

	if (fd < 0)
		return fd;

	long result = ADV_SYSCALL(pwrite64, fd, text, length, 0L);

	if (result >= 0)
		result = ADV_SYSCALL(fcntl, fd, F_ADD_SEALS,
				     F_SEAL_WRITE | F_SEAL_GROW | F_SEAL_SHRINK);
	if (result >= 0)
		result = ADV_SYSCALL(fchmod, fd, ADV_VIEW_FD_MODE & ~S_IFMT);
	if (result >= 0)
		result = ADV_SYSCALL(utimensat, fd, NULL, times, 0);
	if (result >= 0)
		return fd;
	adv_sys_close(&fd);
	return (int)result;
}

int adv_view_open(int at, const char *path, int flags)
{
	char text[ADV_VIEW_TEXT_SIZE] = "";
	size_t length = 0;
	adv_node node;
	int error = adv_view_find(at, path, flags & O_NOFOLLOW ? AT_SYMLINK_NOFOLLOW : 0, &node);

	if (error)
		return error == -ENOENT && flags & O_CREAT ? -EACCES : error;

	mode_t mode = adv_node_mode(node);

	if (flags & O_CREAT && flags & O_EXCL)
		return -EEXIST;
	if (flags & O_DIRECTORY && !S_ISDIR(mode))
		return -ENOTDIR;
	if (S_ISLNK(mode))
		return -ELOOP;
	if ((flags & O_ACCMODE) != O_RDONLY && !(mode & S_IWOTH))
		return S_ISDIR(mode) ? -EISDIR : -EACCES;
	if (S_ISDIR(mode))
		adv_view_directory_opened = true;
	if (S_ISREG(mode)) {
		length = adv_node_text(node, text);
		/*
		 * sysfs opens the attributes of an empty GID entry and fails the read with EINVAL,
		 * which NCCL relies on. Reading an epoll descriptor fails in the same way.
		 */
		if (!length)
			return (int)ADV_SYSCALL(epoll_create1, flags & O_CLOEXEC);
	}
	return open_marked(node, text, length, flags & O_CLOEXEC);
}

void adv_view_describe(adv_node node, struct stat *status)
{
	mode_t mode = adv_node_mode(node);

	*status = (struct stat){
		.st_ino = node,
		.st_mode = mode,
		.st_nlink = 1,
		.st_rdev = S_ISCHR(mode) ? adv_node_device(node) : 0,
		.st_size = S_ISREG(mode) ? ATTRIBUTE_SIZE : 0,
		.st_blksize = ATTRIBUTE_SIZE,
		/* With fewer blocks, cp would take the file for sparse and pad it with zeros. */
		.st_blocks = S_ISREG(mode) ? ATTRIBUTE_SIZE / S_BLKSIZE : 0,
	};
}

void adv_view_amend(struct stat *status)
{
	adv_node node = marked_node(status);

	if (node)
		adv_view_describe(node, status);
}

int adv_view_access(int at, const char *path, int wanted, int flags)
{
	adv_node node;
	int error = adv_view_find(at, path, flags, &node);

	if (error)
		return error;
	/* R_OK, W_OK and X_OK are the permission bits for others. */
	return wanted & ~(adv_node_mode(node) & S_IRWXO) ? -EACCES : 0;
}

ssize_t adv_view_readlink(int at, const char *path, char *target, size_t size)
{
	char text[ADV_VIEW_TEXT_SIZE];
	adv_node node;
	int error = adv_view_find(at, path, AT_SYMLINK_NOFOLLOW, &node);

	if (error)
		return error;
	if (!S_ISLNK(adv_node_mode(node)))
		return -EINVAL;

	size_t length = adv_node_text(node, text);

	length = ADV_MIN(length, size);
	memcpy(target, text, length);
	return (ssize_t)length;
}

int adv_view_realpath(const char *path, char *resolved)
{
	char name[ADV_VIEW_NAME_SIZE];
	adv_node node;
	int error = adv_view_find(AT_FDCWD, path, 0, &node);

	if (error)
		return error;
	resolved[0] = '\0';
	do {
		adv_node_name(node, name);

		size_t length = strlen(name);

		memmove(resolved + 1 + length, resolved, strlen(resolved) + 1);
		resolved[0] = '/';
		memcpy(resolved + 1, name,
		       length); /* NOLINT(bugprone-not-null-terminated-result) */
		node = adv_node_parent(node);
	} while (node != adv_node_root);
	return 0;
}
