/*
 * The descriptor is an eventfd that is non-zero exactly while the queue has events. Only we read
 * it, under the lock and when it is known to be non-zero, so the read cannot block whatever flags
 * the application has set. Threads sleep on a futex instead, which signals interrupt as they do a
 * read.
 */
#include "device/notifier.h"

#include <sys/eventfd.h>

#include "base/lock.h"
#include "base/sys.h"
#include "explain/explain.h"

static LIST_HEAD(, adv_notifier) notifiers;

static void renew_in_child(void)
{
	struct adv_notifier *notifier;

	LIST_FOREACH(notifier, &notifiers, all) {
		int flags = adv_notifier_is_nonblocking(notifier) ? EFD_NONBLOCK : 0;
		int fresh = eventfd(notifier->raised, EFD_CLOEXEC | flags);

		if (fresh >= 0)
			syscall(SYS_dup3, fresh, notifier->fd, O_CLOEXEC);
		adv_sys_close(&fresh);
		notifier->sleepers = 0;
	}
}

int adv_notifier_open(struct adv_notifier *notifier)
{
	static struct adv_fork_hook fork_hook = { .in_child = renew_in_child };
	int fd = (int)ADV_SYSCALL(eventfd2, 0, EFD_CLOEXEC);

	if (fd < 0)
		return adv_refuse_resource(fd, "a descriptor for events");
	*notifier = (struct adv_notifier){ .fd = fd };
	LIST_INSERT_HEAD(&notifiers, notifier, all);
	adv_on_fork(&fork_hook);
	return 0;
}

void adv_notifier_close(struct adv_notifier *notifier)
{
	LIST_REMOVE(notifier, all);
	adv_sys_close(&notifier->fd);
}

void adv_notifier_raise(struct adv_notifier *notifier)
{
	const uint64_t one = 1;

	if (adv_sys_write(notifier->fd, &one, sizeof(one)) > 0)
		notifier->raised = true;
	notifier->raises++;
	if (notifier->sleepers)
		adv_futex_wake_all(&notifier->raises);
	notifier->sleepers = 0;
}

void adv_notifier_clear(struct adv_notifier *notifier)
{
	uint64_t count;

	if (notifier->raised)
		adv_sys_read(notifier->fd, &count, sizeof(count));
	notifier->raised = false;
}

bool adv_notifier_is_nonblocking(const struct adv_notifier *notifier)
{
	long flags = ADV_SYSCALL(fcntl, notifier->fd, F_GETFL);

	return flags < 0 || (flags & O_NONBLOCK);
}

int adv_notifier_wait(struct adv_notifier *notifier)
{
	uint32_t raises = notifier->raises;

	if (adv_notifier_is_nonblocking(notifier))
		return -EAGAIN;
	notifier->sleepers++;
	adv_unlock();

	int error = adv_futex_wait_cancellable(&notifier->raises, raises);

	adv_lock();
	return error;
}
