/* ibv_reg_dmabuf_mr(). A memfd plays the buffer that can be mapped, as it does behind udmabuf. */
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/gpu.h"

#define IOVA 0x7000000

static struct ibv_mr *try_dmabuf(uint64_t offset, size_t length, uint64_t iova, int fd)
{
	return ibv_reg_dmabuf_mr(default_pd(), offset, length, iova, fd, ALL_RIGHTS);
}

static int export_gpu(cu_address address, size_t size)
{
	int fd = -1;
	cu_result result = cuMemGetHandleForAddressRange(&fd, address, size, CU_HANDLE_DMA_BUF, 0);

	if (result == CU_NOT_SUPPORTED)
		skip_test("this GPU or its driver cannot export a dma-buf");
	expect_ok(result);
	return fd;
}

static int make_mappable(size_t size)
{
	int fd = memfd_create("mappable", MFD_CLOEXEC);

	expect_ok(ftruncate(fd, (off_t)size));
	return fd;
}

SOLO_TEST(probe_says_supported_and_prints_nothing)
{
	expect_null(ibv_reg_dmabuf_mr(default_pd(), 0, 0, 0, -1, 0), EBADF);
}

TEST(gpu_dmabuf_works_after_its_descriptor_is_closed)
{
	static const enum sort sorts[] = { DEVICE, VIRTUAL };

	for (size_t i = 0; i < COUNT(sorts); i++) {
		uint8_t *bytes = allocate_sort(sorts[i], 2 * GRANULE);
		int fd = export_gpu((uintptr_t)bytes, 2 * GRANULE);
		struct rig rig = { connected_qp(), { bytes + 100, 3 * MIB } };

		rig.buffer.mr = own(try_dmabuf(100, 3 * MIB, address_in(rig.buffer, 0), fd));
		close(fd);
		rig.peer = responders_buffer(rig.buffer);
		transfer(rig, WRITE, 0, 3 * MIB);
		transfer(rig, READ, 5, 100);
	}
}

TEST(mappable_buffer_is_reached_at_its_iova)
{
	const size_t offset = PAGE + 16;
	struct rig rig = make_rig(MIB);
	int fd = make_mappable(offset + MIB);
	uint8_t *view = mmap(NULL, offset + MIB, PROT_READ, MAP_SHARED, fd, 0);
	struct ibv_mr *mr = own(try_dmabuf(offset, MIB, IOVA + 16, fd));
	struct remote target = responders((struct remote){ IOVA + 16, mr->rkey });

	close(fd);
	fill(rig.buffer.bytes, MIB, 1);
	if (is_requester())
		perform(rig.qp, .opcode = WRITE, .local = whole(rig.buffer), .remote = target);
	barrier();
	if (is_responder())
		expect_pattern(view + offset, MIB, 1);
	destroy(mr);
	assert_int_equal(count_lines("/proc/self/maps", "memfd:mappable"), 1);
}

SOLO_TEST(bad_arguments_are_refused)
{
	int fd = make_mappable(PAGE);

	expect_null(try_dmabuf(0, PAGE + 1, IOVA, fd), EINVAL);
	expect_null(try_dmabuf(8, 8, IOVA, fd), EINVAL);
	close(fd);
	expect_null(try_dmabuf(0, PAGE, IOVA, fd), EBADF);
	expect_explanation("dmabuf");
}

SOLO_TEST(gpu_dmabuf_needs_its_pointer_as_the_iova)
{
	need_stand_in();

	int fd = export_gpu((uintptr_t)allocate_sort(DEVICE, GRANULE), GRANULE);

	expect_null(try_dmabuf(0, GRANULE, 0, fd), EINVAL);
	expect_explanation("dmabuf");
}
