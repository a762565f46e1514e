/* Spends a number of bytes where they do most good: the multiple-choice knapsack, solved greedily.
 * It knows only bytes and prices, and the same menus always give the same choices. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
    int64_t bytes;
    double price;
    uint32_t label; /* the caller's */
} qd_menu_choice;

/* The ways to store one item. Start it zeroed, and free `choices`. */
typedef struct {
    qd_menu_choice *choices;
    size_t count, capacity;
    size_t taken;
} qd_menu;

void qd_menu_add(qd_menu *menu, qd_menu_choice choice);
/* Leaves the Pareto front, on which bytes rise as prices fall. */
void qd_menu_prune(qd_menu *menu);
/* Makes `menu` the front of all pairs of its choices and `other`'s, whose labels add up. */
void qd_menu_combine(qd_menu *menu, const qd_menu *other);

/* What the smallest choices of pruned menus take. */
int64_t qd_menus_least(const qd_menu *menus, size_t count);
/* Sets `taken` in pruned menus, within `room`, which is at least that. It tries to leave no more
 * than `slack` bytes unused. */
void qd_allocate(qd_menu *menus, size_t count, int64_t room, int64_t slack);
