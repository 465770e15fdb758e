/* One QP, whose peer is the test: it builds each packet by hand, and sees each answer. */
#pragma once

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "link/roce/packet.h"
#include "roce/world.h"

#define PSN 100
#define MTU 256
#define DEPTH 16
#define REMOTE_ACCESS (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ)
#define NO_ANSWER 0xff
#define ACK (ADV_SYNDROME_ACK | ADV_NO_CREDIT_COUNT)
#define TEST(name) cmocka_unit_test_setup_teardown(name, connect_qp, destroy_qp)

extern uint8_t payload[2 * MTU];
extern uint8_t memory[4 * MTU];
extern struct ibv_mr *mr; /* The middle half of the memory */
extern struct adv_qp *qp;
extern uint8_t answer;
extern size_t answers, acks_asked;

void connect_qp_of(enum ibv_qp_type type);
int connect_qp(void **state);
int destroy_qp(void **state);
void note_answer(const uint8_t *bytes, uint32_t size);

struct adv_packet request(enum adv_operation operation, uint32_t psn, uint32_t size,
			  uint32_t length);
/* Returns the syndrome of the last answer. */
uint8_t send_from(bool peer, struct adv_packet packet);
void post_receive(void);
void post_read(const struct ibv_mr *sink, uint32_t length);
size_t bytes_written(void);
