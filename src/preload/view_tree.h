/*
 * The files that describe the device: /sys/class/infiniband, /sys/class/infiniband_verbs and
 * /dev/infiniband, as a tree that exists only in the code. Any thread, without the device lock.
 */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

#define ADV_VIEW_NAME_SIZE 64
#define ADV_VIEW_TEXT_SIZE 512

/* Names a file or directory, the same one in every process. It also serves as the inode number. */
typedef uint32_t adv_node;

extern const adv_node adv_node_root;
extern const adv_node adv_node_rdma_cm;

bool adv_node_exists(uint64_t number);

/* The file type and permissions, as in struct stat. */
mode_t adv_node_mode(adv_node node);

/* For a character device. */
dev_t adv_node_device(adv_node node);

void adv_node_name(adv_node node, char name[ADV_VIEW_NAME_SIZE]);

/* The root is its own parent. */
adv_node adv_node_parent(adv_node node);

/* The entry of @directory that follows @previous, or with 0 the first. Returns 0 after the last. */
adv_node adv_node_next(adv_node directory, adv_node previous);

/* A file's contents or a link's target. Returns the length: 0 if the attribute has no value. */
size_t adv_node_text(adv_node node, char text[ADV_VIEW_TEXT_SIZE]);
