/*
 * Who drives the link. In order of preference: a thread that polls a CQ, a thread that waits in
 * ibv_get_cq_event(), and the engine. Calls need the device lock unless they say otherwise.
 */
#pragma once

#include "base/util.h"

/* Finishes everything that peers have sent or acknowledged so far. */
void adv_progress_settle(void);

/* This process has left itself work to do: makes sure that some thread comes for it. */
ADV_NOINLINE void adv_progress_request(void);
/* A peer has waited too long for the application's polling. */
void adv_progress_urge(void);
/* A peer will send work if it finds the engine spinning. */
void adv_progress_invite(void);

/* The link has just been opened. */
void adv_progress_start(void);

/* The application polls a CQ; @needs_work if the CQ is empty. */
void adv_progress_poll(bool needs_work);
/* How often it has so far, the looks of a thread that waits for an event included. */
uint64_t adv_progress_polls(void);
/* That poll returned nothing. Returns true if adv_progress_yield() should follow the unlock. */
bool adv_progress_poll_was_empty(void);
ADV_NOINLINE void adv_progress_yield(void); /* Without the lock */

/* The application has armed a CQ, and may go to sleep on its descriptor. */
void adv_progress_application_may_sleep(void);
/* It has taken an event, and will as a rule arm a CQ again before it sleeps. */
void adv_progress_application_woke(void);

/*
 * Drives the link in this thread, spinning and sleeping, until *@ready is non-zero. Drops the lock
 * meanwhile. Returns 0, -EINTR, or -EBUSY if the caller should sleep and leave the work to others.
 */
int adv_progress_wait(const unsigned *ready);
/* Whether some thread is in that wait. */
bool adv_progress_is_awaited(const unsigned *ready);
/* *@ready has become non-zero. Returns true if this thread is waiting for that. */
bool adv_progress_wake(const unsigned *ready);

/* For the engine after a timeout, without the lock: how many ms it may sleep on, or 0. */
int adv_progress_application_keeps_up(void);
/* For the engine: works, dropping the lock now and then. Returns how many ms it may sleep, or -1.
 */
int adv_progress_engine_turn(bool timed_out);
