/* A treap. Priorities are a hash of the node's address, so the expected depth is logarithmic. */
#include "base/interval_tree.h"

#include "base/util.h"

/* NOLINTBEGIN(misc-no-recursion): the depth is that of the tree. */

static uint64_t priority(const struct adv_interval *node)
{
	const uint64_t golden_ratio = UINT64_C(0x9e3779b97f4a7c15);
	uint64_t mixed = (uintptr_t)node * golden_ratio;

	return (mixed ^ (mixed >> 32)) * golden_ratio;
}

static bool precedes(const struct adv_interval *a, const struct adv_interval *b)
{
	return a->start != b->start ? a->start < b->start : (uintptr_t)a < (uintptr_t)b;
}

static struct adv_interval *refresh(struct adv_interval *node)
{
	node->subtree_end = node->end;
	if (node->left)
		node->subtree_end = ADV_MAX(node->subtree_end, node->left->subtree_end);
	if (node->right)
		node->subtree_end = ADV_MAX(node->subtree_end, node->right->subtree_end);
	return node;
}

/* Everything in @low precedes everything in @high. */
static struct adv_interval *join(struct adv_interval *low, struct adv_interval *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority(low) > priority(high)) {
		low->right = join(low->right, high);
		return refresh(low);
	}
	high->left = join(low, high->left);
	return refresh(high);
}

/* Parts @node's subtree into what precedes @pivot and what follows it, leaving @pivot out. */
static void split(struct adv_interval *node, const struct adv_interval *pivot,
		  struct adv_interval **low, struct adv_interval **high)
{
	if (!node || node == pivot) {
		*low = node ? node->left : NULL;
		*high = node ? node->right : NULL;
	} else if (precedes(node, pivot)) {
		split(node->right, pivot, &node->right, high);
		*low = refresh(node);
	} else {
		split(node->left, pivot, low, &node->left);
		*high = refresh(node);
	}
}

static struct adv_interval *find_overlap(struct adv_interval *node,
					 const struct adv_interval *after, uint64_t start,
					 uint64_t end)
{
	if (!node || node->subtree_end <= start)
		return NULL;
	if (!after || precedes(after, node)) {
		struct adv_interval *found = find_overlap(node->left, after, start, end);

		if (found)
			return found;
		if (node->start < end && node->end > start)
			return node;
	}
	return node->start < end ? find_overlap(node->right, after, start, end) : NULL;
}

/* NOLINTEND(misc-no-recursion) */

void adv_interval_insert(struct adv_interval_tree *tree, struct adv_interval *interval)
{
	struct adv_interval *low;
	struct adv_interval *high;

	split(tree->root, interval, &low, &high);
	interval->left = interval->right = NULL;
	tree->root = join(join(low, refresh(interval)), high);
}

void adv_interval_remove(struct adv_interval_tree *tree, struct adv_interval *interval)
{
	struct adv_interval *low;
	struct adv_interval *high;

	split(tree->root, interval, &low, &high);
	tree->root = join(low, high);
}

struct adv_interval *adv_interval_first(const struct adv_interval_tree *tree)
{
	struct adv_interval *node = tree->root;

	while (node && node->left)
		node = node->left;
	return node;
}

struct adv_interval *adv_interval_next_overlap(const struct adv_interval_tree *tree,
					       const struct adv_interval *after, uint64_t start,
					       uint64_t end)
{
	return find_overlap(tree->root, after, start, end);
}
