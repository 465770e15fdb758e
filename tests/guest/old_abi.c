/* A program linked against libibverbs 1.0, whose objects have another layout: they stay opaque. */
#include <infiniband/verbs.h>
#include <stdio.h>

#define OLD(type, name, ...)          \
	type old_##name(__VA_ARGS__); \
	__asm__(".symver old_" #name ", ibv_" #name "@IBVERBS_1.0")

OLD(void **, get_device_list, int *count);
OLD(void, free_device_list, void **list);
OLD(const char *, get_device_name, void *device);
OLD(void *, open_device, void *device);
OLD(int, close_device, void *context);
OLD(int, query_device, void *context, struct ibv_device_attr *attr);
OLD(void *, alloc_pd, void *context);
OLD(int, dealloc_pd, void *pd);
OLD(void *, reg_mr, void *pd, void *address, size_t length, int access);
OLD(int, dereg_mr, void *mr);

int main(void)
{
	static char buffer[64];
	struct ibv_device_attr attr;
	void **devices = old_get_device_list(&(int){ 0 });

	if (!devices || !devices[0]) {
		puts("no device");
		return 0;
	}

	void *context = old_open_device(devices[0]);
	void *pd = context ? old_alloc_pd(context) : NULL;
	void *mr = pd ? old_reg_mr(pd, buffer, sizeof(buffer), IBV_ACCESS_LOCAL_WRITE) : NULL;

	if (!mr || old_query_device(context, &attr) || old_dereg_mr(mr) || old_dealloc_pd(pd) ||
	    old_close_device(context))
		return 1;
	printf("%s: %d port, region registered\n", old_get_device_name(devices[0]),
	       attr.phys_port_cnt);
	old_free_device_list(devices);
	return 0;
}
