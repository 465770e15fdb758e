/* Protection domains and regions. */
#include "device/domain.h"
#include "device/mr.h"
#include "preload/verbs.h"

/* struct ibv_mr_init_attr and its mask, which are newer than Debian's headers. */
struct mr_init_attr {
	size_t length;
	int access;
	uint64_t comp_mask;
	uint64_t iova;
	void *address;
};

enum {
	MR_HAS_IOVA = 1 << 0,
	MR_HAS_ADDRESS = 1 << 1,
	MR_HAS_BUFFER = 1 << 5, /* From ibv_alloc_buf(), which gives plain memory on this device */
};

ADV_EXPORT struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	struct ibv_pd *pd = NULL;

	return ADV_OR_NULL(adv_alloc_pd(context, &pd), pd);
}

ADV_EXPORT int ibv_dealloc_pd(struct ibv_pd *pd)
{
	return adv_as_errno(adv_dealloc_pd(pd));
}

static struct ibv_mr *reg_mr(struct ibv_pd *pd, void *address, size_t length, uint64_t iova,
			     unsigned access)
{
	const struct adv_mr_spec spec = { pd, address, length, iova, access };
	struct ibv_mr *mr = NULL;

	return ADV_OR_NULL(adv_reg_mr(&spec, &mr), mr);
}

ADV_EXPORT struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *address, size_t length, int access)
{
	return reg_mr(pd, address, length, (uintptr_t)address, (unsigned)access);
}

ADV_EXPORT struct ibv_mr *ibv_reg_mr_iova(struct ibv_pd *pd, void *address, size_t length,
					  uint64_t iova, int access)
{
	return reg_mr(pd, address, length, iova, (unsigned)access);
}

ADV_EXPORT struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length,
					   uint64_t iova, unsigned access)
{
	return reg_mr(pd, address, length, iova, access);
}

ADV_EXPORT struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length,
					    uint64_t iova, int fd, int access)
{
	const struct adv_mr_spec spec = { pd, NULL, length, iova, (unsigned)access };
	struct ibv_mr *mr = NULL;

	return ADV_OR_NULL(adv_reg_dmabuf_mr(spec, fd, offset, &mr), mr);
}

ADV_EXPORT struct ibv_mr *adv_reg_mr_ex(struct ibv_pd *pd,
					const struct mr_init_attr *attr) __asm__("ibv_reg_mr_ex");

struct ibv_mr *adv_reg_mr_ex(struct ibv_pd *pd, const struct mr_init_attr *attr)
{
	if ((attr->comp_mask & ~(uint64_t)(MR_HAS_IOVA | MR_HAS_BUFFER)) != MR_HAS_ADDRESS)
		return ADV_OR_NULL(adv_unsupported("ibv_reg_mr_ex with anything but an address"),
				   NULL);
	return reg_mr(pd, attr->address, attr->length,
		      (attr->comp_mask & MR_HAS_IOVA) ? attr->iova : (uintptr_t)attr->address,
		      (unsigned)attr->access);
}

ADV_EXPORT int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *address,
			    size_t length, int access)
{
	const struct adv_mr_spec changes = { pd, address, length, (uintptr_t)address,
					     (unsigned)access };
	int error;

	if (!flags || (flags & ~IBV_REREG_MR_FLAGS_SUPPORTED) ||
	    ((flags & IBV_REREG_MR_CHANGE_TRANSLATION) && (!address || !length)) ||
	    ((flags & IBV_REREG_MR_CHANGE_PD) && !pd) ||
	    (access && !(flags & IBV_REREG_MR_CHANGE_ACCESS)))
		error = adv_refuse(
			EINVAL, ADV_WHY_BAD_ARGUMENT,
			"ibv_rereg_mr has flags %#x, PD %p, %zu B at %p and access %#x. Pass "
			"exactly what the flags name.",
			flags, (void *)pd, length, address, access);
	else
		error = adv_rereg_mr(mr, flags, &changes);
	/* This code tells the caller that the region is as it was. */
	return adv_as_errno(error) ? IBV_REREG_MR_ERR_INPUT : 0;
}

ADV_EXPORT int ibv_dereg_mr(struct ibv_mr *mr)
{
	return adv_as_errno(adv_dereg_mr(mr));
}
