#include "core/quant/allocate.h"

#include <math.h>

#include "core/base/memory.h"

void qd_menu_add(qd_menu *menu, qd_menu_choice choice) {
    menu->choices = qd_grow(menu->choices, &menu->capacity, menu->count + 1, sizeof choice);
    menu->choices[menu->count++] = choice;
}

static int by_bytes(const void *first, const void *second) {
    const qd_menu_choice *a = first, *b = second;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? -1 : 1;
    if (a->price != b->price)
        return a->price < b->price ? -1 : 1;
    return (a->label > b->label) - (a->label < b->label);
}

void qd_menu_prune(qd_menu *menu) {
    if (!menu->count)
        return;
    qsort(menu->choices, menu->count, sizeof *menu->choices, by_bytes);
    size_t kept = 1;
    for (size_t i = 1; i < menu->count; i++)
        if (menu->choices[i].price < menu->choices[kept - 1].price)
            menu->choices[kept++] = menu->choices[i];
    menu->count = kept;
}

void qd_menu_combine(qd_menu *menu, const qd_menu *other) {
    qd_menu pairs = {0};
    for (size_t i = 0; i < menu->count; i++)
        for (size_t j = 0; j < other->count; j++) {
            qd_menu_choice a = menu->choices[i], b = other->choices[j];
            qd_menu_add(&pairs, (qd_menu_choice){.bytes = a.bytes + b.bytes,
                                                 .price = a.price + b.price,
                                                 .label = a.label + b.label});
        }
    qd_menu_prune(&pairs);
    free(menu->choices);
    *menu = pairs;
}

int64_t qd_menus_least(const qd_menu *menus, size_t count) {
    int64_t bytes = 0;
    for (size_t i = 0; i < count; i++)
        bytes += menus[i].choices[0].bytes;
    return bytes;
}

typedef struct {
    size_t to;
    int64_t bytes;
    double gain; /* the fall in price for each byte; 0 if nothing fits */
} upgrade;

/* It may pass over choices, since a front need not be convex. */
static upgrade best_upgrade(const qd_menu *menu, int64_t left) {
    upgrade best = {0};
    qd_menu_choice now = menu->choices[menu->taken];
    for (size_t to = menu->taken + 1; to < menu->count; to++) {
        int64_t bytes = menu->choices[to].bytes - now.bytes;
        double gain = (now.price - menu->choices[to].price) / (double)bytes;
        if (bytes <= left && gain > best.gain)
            best = (upgrade){.to = to, .bytes = bytes, .gain = gain};
    }
    return best;
}

/* One menu's choice, which is not up to the solver. */
typedef struct {
    size_t menu, choice;
} hold;

static const hold none = {.menu = SIZE_MAX};

/* From the smallest choices, takes the best upgrade that fits until none does. Returns the bytes
 * that are left, which are negative if the held choice does not fit. */
static int64_t fill(qd_menu *menus, size_t count, int64_t room, hold held) {
    QD_AUTOFREE upgrade *next = QD_NEW(upgrade, count);
    int64_t left = room;
    for (size_t i = 0; i < count; i++) {
        menus[i].taken = i == held.menu ? held.choice : 0;
        left -= menus[i].choices[menus[i].taken].bytes;
        if (i != held.menu)
            next[i] = best_upgrade(&menus[i], room);
    }
    while (left > 0) {
        size_t best = 0;
        for (size_t i = 0; i < count; i++) {
            if (next[i].bytes > left)
                next[i] = best_upgrade(&menus[i], left);
            best = next[i].gain > next[best].gain ? i : best;
        }
        if (!next[best].bytes)
            break;
        left -= next[best].bytes;
        menus[best].taken = next[best].to;
        next[best] = best_upgrade(&menus[best], left);
    }
    return left;
}

static double total_price(const qd_menu *menus, size_t count) {
    double price = 0;
    for (size_t i = 0; i < count; i++)
        price += menus[i].choices[menus[i].taken].price;
    return price;
}

/* Much may be left where the remaining upgrades are all large, as an embedding's is. One item is
 * then held a few choices away from its own, and the others are chosen around it. */
void qd_allocate(qd_menu *menus, size_t count, int64_t room, int64_t slack) {
    static const int moves[] = {1, -1, 2, -2, 3, -3};
    int64_t left = fill(menus, count, room, none);
    QD_AUTOFREE size_t *greedy = QD_NEW(size_t, count);
    size_t untaken = 0;
    for (size_t i = 0; i < count; i++) {
        greedy[i] = menus[i].taken;
        untaken += menus[i].count - 1 - menus[i].taken;
    }
    if (left <= slack || !untaken)
        return;
    hold best = none;
    double lowest = INFINITY;
    for (size_t move = 0; best.menu == none.menu && move < QD_COUNT(moves); move++)
        for (size_t i = 0; i < count; i++) {
            hold held = {.menu = i, .choice = greedy[i] + (size_t)moves[move]};
            left = held.choice < menus[i].count ? fill(menus, count, room, held) : -1;
            if (left >= 0 && left <= slack && total_price(menus, count) < lowest) {
                lowest = total_price(menus, count);
                best = held;
            }
        }
    fill(menus, count, room, best);
}
