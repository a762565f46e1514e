/* The solver of budgets, on menus that are small enough to search whole. */
#include <math.h>

#include "core/quant/allocate.h"
#include "tests/unit/support.h"

enum { ITEMS = 6, CHOICES = 5 };

static qd_menu menu_of(const qd_menu_choice *choices, size_t count) {
    qd_menu menu = {0};
    for (size_t i = 0; i < count; i++)
        qd_menu_add(&menu, choices[i]);
    qd_menu_prune(&menu);
    return menu;
}

#define MENU(...)                                                                                  \
    menu_of((qd_menu_choice[]){__VA_ARGS__}, QD_COUNT(((qd_menu_choice[]){__VA_ARGS__})))

static qd_menu_choice total_of(const qd_menu *menus, size_t count) {
    qd_menu_choice total = {0};
    for (size_t i = 0; i < count; i++) {
        total.bytes += menus[i].choices[menus[i].taken].bytes;
        total.price += menus[i].choices[menus[i].taken].price;
    }
    return total;
}

static void free_all(qd_menu *menus, size_t count) {
    for (size_t i = 0; i < count; i++)
        free(menus[i].choices);
}

static void only_the_front_of_combinations_is_kept(void **state) {
    (void)state;
    qd_menu menus[] = {MENU({20, 1, 2}, {10, 9, 1}, {25, 1, 3}), MENU({1, 4, 10}, {11, 3, 20})};
    qd_menu_combine(&menus[0], &menus[1]);
    assert_int_equal(menus[0].count, 3);
    const qd_menu_choice *front = menus[0].choices;
    assert_ids(IDS((int32_t)front[0].label, (int32_t)front[1].label, (int32_t)front[2].label),
               IDS(11, 12, 22));
    assert_int_equal(front[2].bytes, 31);
    free_all(menus, 2);
}

static void an_upgrade_may_pass_over_a_poor_choice(void **state) {
    (void)state;
    qd_menu menus[] = {MENU({0, 10}, {5, 9.9}, {10, 0}), MENU({0, 10}, {10, 5})};
    qd_allocate(menus, 2, 10, 0);
    assert_int_equal(menus[0].taken, 2);
    assert_int_equal(menus[1].taken, 0);
    free_all(menus, 2);
}

static void a_large_item_is_upgraded_where_nothing_else_fills_the_room(void **state) {
    (void)state;
    qd_menu menus[] = {MENU({0, 9}, {100, 0}), MENU({0, 2}, {10, 0}), MENU({0, 1}, {10, 0})};
    qd_allocate(menus, 3, 110, 100);
    assert_int_equal(total_of(menus, 3).bytes, 20);
    qd_allocate(menus, 3, 110, 1);
    assert_int_equal(total_of(menus, 3).bytes, 110);
    assert_true(total_of(menus, 3).price == 1);
    free_all(menus, 3);
}

static double lowest_price(const qd_menu *menus, size_t count, int64_t room) {
    double lowest = count || room < 0 ? INFINITY : 0;
    for (size_t i = 0; count && i < menus->count; i++)
        lowest =
            fmin(lowest, menus->choices[i].price +
                             lowest_price(menus + 1, count - 1, room - menus->choices[i].bytes));
    return lowest;
}

static void it_fits_every_room_and_comes_near_the_best(void **state) {
    (void)state;
    qd_menu menus[ITEMS] = {0};
    for (int i = 0; i < ITEMS; i++)
        for (int bits = 2; bits < 2 + CHOICES; bits++)
            qd_menu_add(&menus[i], (qd_menu_choice){.bytes = (int64_t)bits * (10 + 7 * (i % 3)),
                                                    .price = (1 + i) * pow(4, -bits)});
    for (int64_t room = qd_menus_least(menus, ITEMS); room < 650; room += 7) {
        qd_allocate(menus, ITEMS, room, INT64_MAX);
        assert_true(total_of(menus, ITEMS).bytes <= room);
        assert_true(total_of(menus, ITEMS).price <= 1.25 * lowest_price(menus, ITEMS, room));
    }
    free_all(menus, ITEMS);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(only_the_front_of_combinations_is_kept),
        cmocka_unit_test(an_upgrade_may_pass_over_a_poor_choice),
        cmocka_unit_test(a_large_item_is_upgraded_where_nothing_else_fills_the_room),
        cmocka_unit_test(it_fits_every_room_and_comes_near_the_best)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
