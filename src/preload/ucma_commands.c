/* Checks and decodes the commands of the rdma_cm file. Errors are those of Linux's ucma. */
#include <errno.h>

#include "explain/explain.h"
#include "preload/ucma_abi.h"

#define FAMILY_SIZE_IMPLIED SIZE_MAX

static int respond_number(const struct adv_ucma_call *call, uint32_t number)
{
	return adv_ucma_respond(call, &number, sizeof(number));
}

/* @size is what the caller says the address has, out of @room. */
static int decode_address(union adv_cm_address *address, const void *bytes, size_t room,
			  size_t size)
{
	sa_family_t family;

	memcpy(&family, bytes, sizeof(family));

	size_t needed = adv_cm_address_size(family);

	if (!needed || needed > room || (size != FAMILY_SIZE_IMPLIED && size != needed))
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "an rdma_cm address of family %u is unknown or has the wrong "
				  "length. Pass a whole sockaddr_in, sockaddr_in6 or sockaddr_ib.",
				  family);
	memset(address, 0, sizeof(*address));
	memcpy(address, bytes, needed);
	return 0;
}

#define DECODE_ADDRESS(address, field, size) decode_address(address, &(field), sizeof(field), size)

static struct adv_cm_params decode_params(const struct ucma_abi_conn_param *given,
					  const struct ucma_abi_ece *ece)
{
	struct adv_cm_params params = {
		.qpn = given->qp_num,
		.qkey = given->reserved, /* The kernel's name for it is qkey. */
		.ece_vendor = ece->vendor_id,
		.ece_options = ece->attr_mod,
		.responder_resources = given->responder_resources,
		.initiator_depth = given->initiator_depth,
		.flow_control = given->flow_control,
		.retry_count = given->retry_count,
		.rnr_retry_count = given->rnr_retry_count,
		.srq = given->srq,
		.private_length = given->private_data_len,
	};

	memcpy(params.private_data, given->private_data, given->private_data_len);
	return params;
}

static int create_id(struct adv_ucma_call *call)
{
	int error = adv_cm_create(call->channel, call->create.ps, call->create.qp_type,
				  call->create.uid, &call->id);

	return error ? error : respond_number(call, call->id->handle);
}

static int destroy_id(struct adv_ucma_call *call)
{
	respond_number(call, call->id->events_reported);
	adv_cm_destroy(call->id);
	return 0;
}

static int bind_ip(struct adv_ucma_call *call)
{
	union adv_cm_address address;
	int error = DECODE_ADDRESS(&address, call->bind_ip.addr, FAMILY_SIZE_IMPLIED);

	return error ? error : adv_cm_bind(call->id, &address);
}

static int bind_address(struct adv_ucma_call *call)
{
	union adv_cm_address address;
	int error = DECODE_ADDRESS(&address, call->bind.addr, call->bind.addr_size);

	return error ? error : adv_cm_bind(call->id, &address);
}

static int resolve_ip(struct adv_ucma_call *call)
{
	const struct ucma_abi_resolve_ip *given = &call->resolve_ip;
	union adv_cm_address source = { .ib.sib_family = AF_UNSPEC };
	union adv_cm_address destination;
	int error = DECODE_ADDRESS(&destination, given->dst_addr, FAMILY_SIZE_IMPLIED);

	if (!error && given->src_addr.sin6_family)
		error = DECODE_ADDRESS(&source, given->src_addr, FAMILY_SIZE_IMPLIED);
	return error ? error : adv_cm_resolve_address(call->id, &source, &destination);
}

static int resolve_address(struct adv_ucma_call *call)
{
	const struct ucma_abi_resolve_addr *given = &call->resolve;
	union adv_cm_address source = { .ib.sib_family = AF_UNSPEC };
	union adv_cm_address destination;
	int error = DECODE_ADDRESS(&destination, given->dst_addr, given->dst_size);

	if (!error && given->src_size)
		error = DECODE_ADDRESS(&source, given->src_addr, given->src_size);
	return error ? error : adv_cm_resolve_address(call->id, &source, &destination);
}

static int resolve_route(struct adv_ucma_call *call)
{
	if (!call->route.timeout_ms)
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "rdma_resolve_route with a timeout of 0 ms, which Linux refuses. "
				  "Allow it some time, such as 2000 ms.");
	return adv_cm_resolve_route(call->id);
}

static int resolve_service(struct adv_ucma_call *call)
{
	(void)call;
	return adv_refuse(EOPNOTSUPP, ADV_WHY_UNSUPPORTED,
			  "rdma_resolve_addrinfo with RAI_SA needs a subnet administrator, and "
			  "there is none. Resolve a host name or an address instead.");
}

static int listen_id(struct adv_ucma_call *call)
{
	return adv_cm_listen(call->id);
}

static int connect_id(struct adv_ucma_call *call)
{
	struct adv_cm_params params = decode_params(&call->connect.conn_param, &call->connect.ece);

	if (!call->connect.conn_param.valid)
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "CONNECT without valid parameters. Use rdma_connect.");
	return adv_cm_connect(call->id, &params);
}

static int accept_id(struct adv_ucma_call *call)
{
	struct adv_cm_params params = decode_params(&call->accept.conn_param, &call->accept.ece);

	if (!call->accept.conn_param.valid)
		return adv_cm_establish(call->id);
	return adv_cm_accept(call->id, &params, call->accept.uid);
}

static int reject_id(struct adv_ucma_call *call)
{
	const struct ucma_abi_reject *given = &call->reject;
	struct adv_cm_params params = { .private_length = given->private_data_len };

	memcpy(params.private_data, given->private_data, given->private_data_len);
	return adv_cm_reject(call->id, given->reason ? given->reason : ADV_CM_REJ_CONSUMER,
			     &params);
}

static int disconnect_id(struct adv_ucma_call *call)
{
	return adv_cm_disconnect(call->id);
}

static int notify_id(struct adv_ucma_call *call)
{
	return adv_cm_notify(call->id, call->notify.event);
}

static int read_option(const struct ucma_abi_set_option *option, void *value, size_t size)
{
	if (option->optlen != size)
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "rdma_set_option %u with a value of %u B. Pass one of %zu B.",
				  option->optname, option->optlen, size);
	memcpy(value, adv_pointer(option->optval), size);
	return 0;
}

/* There is only one path, so whichever is offered stands for it. */
static int set_path(struct adv_cm_id *id, const struct ucma_abi_set_option *option)
{
	const uint32_t wanted =
		IBV_PATH_FLAG_GMP | IBV_PATH_FLAG_PRIMARY | IBV_PATH_FLAG_BIDIRECTIONAL;
	const struct ibv_path_data *paths = adv_pointer(option->optval);
	size_t count = option->optlen % sizeof(*paths) ? 0 : option->optlen / sizeof(*paths);

	for (size_t i = 0; i < count; i++)
		if (paths[i].flags == wanted)
			return adv_cm_resolve_route(id);
	return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
			  "RDMA_OPTION_IB_PATH with %u B that hold no primary, bidirectional GMP "
			  "path. Use rdma_resolve_route.",
			  option->optlen);
}

static int set_option(struct adv_ucma_call *call)
{
	const struct ucma_abi_set_option *option = &call->option;
	struct adv_cm_id *id = call->id;
	uint8_t timeout = 0;
	int flag = 0;
	int error;

	if (option->optlen && !option->optval)
		return adv_refuse(EFAULT, ADV_WHY_BAD_ARGUMENT,
				  "rdma_set_option with a NULL value. Pass the value's address.");
	if (option->level == RDMA_OPTION_IB && option->optname == RDMA_OPTION_IB_PATH)
		return set_path(id, option);

	switch (option->level == RDMA_OPTION_ID ? option->optname : UINT32_MAX) {
	case RDMA_OPTION_ID_TOS:
		return read_option(option, &id->traffic_class, sizeof(id->traffic_class));
	case RDMA_OPTION_ID_REUSEADDR:
		error = read_option(option, &flag, sizeof(flag));
		return error ? error : adv_cm_set_reuse_address(id, flag);
	case RDMA_OPTION_ID_AFONLY:
		error = read_option(option, &flag, sizeof(flag));
		return error ? error : adv_cm_set_one_family(id, flag);
	case RDMA_OPTION_ID_ACK_TIMEOUT:
		error = read_option(option, &timeout, sizeof(timeout));
		return error ? error : adv_cm_set_ack_timeout(id, timeout);
	default:
		return adv_refuse(ENOSYS, ADV_WHY_UNSUPPORTED,
				  "rdma_set_option has no option %u at level %u. See "
				  "rdma_set_option(3).",
				  option->optname, option->level);
	}
}

static int join_group(struct adv_ucma_call *call, const union adv_cm_address *address,
		      uint64_t user)
{
	struct adv_cm_group *group = NULL;
	int error = adv_cm_join(call->id, address, user, &group);

	return error ? error : respond_number(call, group->handle);
}

static int join_ip(struct adv_ucma_call *call)
{
	union adv_cm_address address;
	int error = DECODE_ADDRESS(&address, call->join_ip.addr, FAMILY_SIZE_IMPLIED);

	return error ? error : join_group(call, &address, call->join_ip.uid);
}

/* The flags do not matter here: for a send-only member, librdmacm does not attach the QP. */
static int join_address(struct adv_ucma_call *call)
{
	union adv_cm_address address;
	int error = DECODE_ADDRESS(&address, call->join.addr, call->join.addr_size);

	return error ? error : join_group(call, &address, call->join.uid);
}

static int refuse_handle(int error, uint32_t handle)
{
	return adv_refuse(error, ADV_WHY_BAD_ARGUMENT,
			  "the rdma_cm handle %u %s. Look for a use after destroy or migrate.",
			  handle, error == ENOENT ? "does not exist" : "is on another channel");
}

static int leave_group(struct adv_ucma_call *call)
{
	struct adv_cm_group *group = adv_cm_find_group(call->channel, call->destroy.id);

	if (!group)
		return refuse_handle(ENOENT, call->destroy.id);
	respond_number(call, group->events_reported);
	adv_cm_leave(group);
	return 0;
}

static int find_id(struct adv_ucma_call *call, const struct adv_cm_channel *channel,
		   uint32_t handle)
{
	call->id = adv_cm_find(handle);
	if (!call->id || !call->id->channel)
		return refuse_handle(ENOENT, handle);
	return call->id->channel == channel ? 0 : refuse_handle(EINVAL, handle);
}

static int migrate_id(struct adv_ucma_call *call)
{
	int error = find_id(call, adv_ucma_channel((int)call->migrate.fd), call->migrate.id);

	if (error)
		return error;
	adv_cm_migrate(call->id, call->channel);
	return respond_number(call, call->id->events_reported);
}

static int write_event(struct adv_ucma_call *call)
{
	const struct adv_ucma_write_event *given = &call->write_event;
	const struct adv_cm_event event = { .type = given->event,
					    .status = given->status,
					    .argument = given->argument };

	if (given->event != ADV_UCMA_EVENT_USER && given->event != ADV_UCMA_EVENT_INTERNAL)
		return adv_refuse(EINVAL, ADV_WHY_BAD_ARGUMENT,
				  "rdma_write_cm_event with event %u. Write RDMA_CM_EVENT_USER.",
				  given->event);
	return adv_cm_post(call->id, &event);
}

/* The least size of a command and of its response are those of the oldest libraries. */
#define WHOLE(type) .size = sizeof(struct ucma_abi_##type)
#define UP_TO(type, field) .size = offsetof(struct ucma_abi_##type, field)
#define ID(type) .id_at = offsetof(struct ucma_abi_##type, id)
#define RESPONSE(type, least) \
	.response_at = offsetof(struct ucma_abi_##type, response), .out = least
#define NUMBER sizeof(uint32_t)

static const struct command {
	int (*run)(struct adv_ucma_call *call);
	size_t size;
	size_t id_at;	    /* Where it names an id of this channel, or 0 */
	size_t response_at; /* Where it points to its response, or 0 */
	size_t out;
} commands[] = {
	[UCMA_CMD_CREATE_ID] = { create_id, WHOLE(create_id), RESPONSE(create_id, NUMBER) },
	[UCMA_CMD_DESTROY_ID] = { destroy_id, WHOLE(destroy_id), ID(destroy_id),
				  RESPONSE(destroy_id, NUMBER) },
	[UCMA_CMD_BIND_IP] = { bind_ip, WHOLE(bind_ip), ID(bind_ip) },
	[UCMA_CMD_RESOLVE_IP] = { resolve_ip, WHOLE(resolve_ip), ID(resolve_ip) },
	[UCMA_CMD_RESOLVE_ROUTE] = { resolve_route, WHOLE(resolve_route), ID(resolve_route) },
	[UCMA_CMD_QUERY_ROUTE] = { adv_ucma_query_route, WHOLE(query), ID(query),
				   RESPONSE(query, offsetof(struct ucma_abi_query_route_resp,
							    ibdev_index)) },
	[UCMA_CMD_CONNECT] = { connect_id, UP_TO(connect, reserved), ID(connect) },
	[UCMA_CMD_LISTEN] = { listen_id, WHOLE(listen), ID(listen) },
	[UCMA_CMD_ACCEPT] = { accept_id, UP_TO(accept, reserved), ID(accept) },
	[UCMA_CMD_REJECT] = { reject_id, WHOLE(reject), ID(reject) },
	[UCMA_CMD_DISCONNECT] = { disconnect_id, WHOLE(disconnect), ID(disconnect) },
	[UCMA_CMD_INIT_QP_ATTR] = { adv_ucma_init_qp_attr, WHOLE(init_qp_attr), ID(init_qp_attr),
				    RESPONSE(init_qp_attr, sizeof(struct ib_uverbs_qp_attr)) },
	[UCMA_CMD_GET_EVENT] = { adv_ucma_get_event, WHOLE(get_event),
				 RESPONSE(get_event,
					  offsetof(struct ucma_abi_event_resp, ece) - NUMBER) },
	[UCMA_CMD_SET_OPTION] = { set_option, WHOLE(set_option), ID(set_option) },
	[UCMA_CMD_NOTIFY] = { notify_id, WHOLE(notify), ID(notify) },
	[UCMA_CMD_JOIN_IP_MCAST] = { join_ip, WHOLE(join_ip_mcast), ID(join_ip_mcast),
				     RESPONSE(join_ip_mcast, NUMBER) },
	[UCMA_CMD_LEAVE_MCAST] = { leave_group, WHOLE(destroy_id), RESPONSE(destroy_id, NUMBER) },
	[UCMA_CMD_MIGRATE_ID] = { migrate_id, WHOLE(migrate_id), RESPONSE(migrate_id, NUMBER) },
	[UCMA_CMD_QUERY] = { adv_ucma_query, WHOLE(query), ID(query), RESPONSE(query, NUMBER) },
	[UCMA_CMD_BIND] = { bind_address, WHOLE(bind), ID(bind) },
	[UCMA_CMD_RESOLVE_ADDR] = { resolve_address, WHOLE(resolve_addr), ID(resolve_addr) },
	[UCMA_CMD_JOIN_MCAST] = { join_address, WHOLE(join_mcast), ID(join_mcast),
				  RESPONSE(join_mcast, NUMBER) },
	[ADV_UCMA_RESOLVE_IB_SERVICE] = { resolve_service },
	[ADV_UCMA_WRITE_CM_EVENT] = { write_event, sizeof(struct adv_ucma_write_event),
				      offsetof(struct adv_ucma_write_event, id) },
};

static int refuse_command(int error, const struct adv_ucma_call *call, const char *fault)
{
	return adv_refuse(error, ADV_WHY_BAD_ARGUMENT,
			  "rdma_cm command %u (%u B in, %u B out) %s. Leave an event channel's "
			  "descriptor to librdmacm.",
			  call->header.cmd, call->header.in, call->header.out, fault);
}

int adv_ucma_run(struct adv_cm_channel *channel, const void *command, size_t size)
{
	struct adv_ucma_call call;
	const char *bytes = (const char *)&call;

	memset(&call, 0, sizeof(call));
	call.channel = channel;
	if (!command)
		return refuse_command(EFAULT, &call, "is at NULL");
	memcpy(&call, command, ADV_MIN(size, offsetof(struct adv_ucma_call, channel)));
	if (size < sizeof(call.header) + call.header.in)
		return refuse_command(EINVAL, &call, "is cut short");
	if (call.header.cmd >= ADV_COUNT(commands))
		return refuse_command(EINVAL, &call, "is unknown");

	const struct command *known = &commands[call.header.cmd];
	uint64_t response = 0;
	uint32_t handle;

	if (!known->run)
		return refuse_command(ENOSYS, &call, "has never been implemented");
	if (sizeof(call.header) + call.header.in < known->size)
		return refuse_command(EINVAL, &call, "is cut short");
	if (call.header.out < known->out)
		return refuse_command(ENOSPC, &call, "has no room for its response");
	if (known->response_at) {
		memcpy(&response, bytes + known->response_at, sizeof(response));
		if (!response)
			return refuse_command(EFAULT, &call, "wants its response at NULL");
	}
	call.response = adv_pointer(response);
	memcpy(&handle, bytes + known->id_at, sizeof(handle));

	int error = known->id_at ? find_id(&call, channel, handle) : 0;

	return error ? error : known->run(&call);
}
