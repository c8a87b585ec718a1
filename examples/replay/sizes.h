// What version 2 adds: numbers that follow from the sizes, and the plan that those sizes choose.
#pragma once

#include "json.h"

// The sizes come first, and then the results of the operations.
typedef struct {
    int64_t *numbers;
    uint32_t count;
} Values;

// A number, or a reference to one of the values.
static int64_t evaluate(const Values *values, const cJSON *json, const char *key) {
    if (!cJSON_IsObject(json)) return integer(json, key);
    return values->numbers[index_below(json, "value", values->count)];
}

static uint64_t amount(const Values *values, const cJSON *json, const char *key) {
    return within(evaluate(values, json, key), INT64_MAX, key);
}

// All are worked out, also those of other plans, which may overflow or divide by zero.
static int64_t operate(const char *op, int64_t a, int64_t b) {
    bool down = b > 0 && a % b < 0;  // C rounds towards zero
    if (same(op, "+")) return (int64_t)((uint64_t)a + (uint64_t)b);
    if (same(op, "*")) return (int64_t)((uint64_t)a * (uint64_t)b);
    if (same(op, "/")) return b > 0 ? a / b - down : 0;
    if (same(op, "%")) return b > 0 ? a % b + down * b : 0;
    if (same(op, "<")) return a < b;
    if (same(op, "==")) return a == b;
    if (same(op, "<<")) return (int64_t)((uint64_t)a << (b & 63));
    if (!same(op, "bits")) fail("plan.json has the unknown operation \"%s\"", op);
    int64_t bits = 0;
    for (; a > 0; a >>= 1) bits++;
    return bits;
}

static const char *range_of(const cJSON *symbol) {
    static char range[96];
    uint64_t step = number(symbol, "step");
    int end = snprintf(range, sizeof range, "from %" PRIu64 " to %" PRIu64, number(symbol, "min"),
                       number(symbol, "max"));
    if (step > 1) snprintf(range + end, sizeof range - (size_t)end, " in steps of %" PRIu64, step);
    return range;
}

// Returns what follows "NAME=" in a setting, or NULL if that is for another symbol.
static const char *setting_of(const cJSON *symbol, const char *setting) {
    const char *name = text(symbol, "name");
    size_t end = strlen(name);
    return !strncmp(setting, name, end) && setting[end] == '=' ? setting + end + 1 : NULL;
}

static void check_setting(const cJSON *symbols, const char *setting) {
    if (!length(symbols)) fail("the plan is for one size, and takes no -s");
    EACH(symbol, symbols)
        if (setting_of(symbol, setting)) return;
    fprintf(stderr, "replay: -s %s sets none of the plan's sizes", setting);
    EACH(symbol, symbols) fprintf(stderr, "; %s is %s", text(symbol, "name"), range_of(symbol));
    fputc('\n', stderr);
    exit(EXIT_FAILURE);
}

static int64_t size_of(const cJSON *symbol, const char **settings) {
    const char *name = text(symbol, "name"), *given = NULL;
    int64_t min = (int64_t)number(symbol, "min"), max = (int64_t)number(symbol, "max");
    int64_t step = (int64_t)number(symbol, "step");
    if (!step) fail("\"step\" has 0, which is out of range");
    for (; *settings; settings++)
        if (setting_of(symbol, *settings)) given = setting_of(symbol, *settings);
    if (!given) fail("the plan needs -s %s=SIZE, %s", name, range_of(symbol));
    char *end;
    int64_t size = strtoll(given, &end, 10);
    if (*end || end == given || size < min || size > max || (size - min) % step)
        fail("%s must be %s; got %s", name, range_of(symbol), given);
    return size;
}

// `settings` are such as "T=77", and end with NULL.
static Values values_for(const cJSON *json, const char **settings) {
    const cJSON *symbols = list(json, "symbols"), *operations = list(json, "values");
    Values values = {zeros(length(symbols) + length(operations), sizeof(int64_t)), 0};
    for (const char **setting = settings; *setting; setting++) check_setting(symbols, *setting);
    EACH(symbol, symbols) values.numbers[values.count++] = size_of(symbol, settings);
    EACH(operation, operations) {
        const cJSON *op = operation->child;
        if (length(operation) != 3 || !cJSON_IsString(op))
            fail("each of \"values\" must be an operation and two numbers");
        int64_t a = evaluate(&values, op->next, "values");
        int64_t b = evaluate(&values, op->next->next, "values");
        values.numbers[values.count++] = operate(op->valuestring, a, b);
    }
    return values;
}

static const cJSON *choose_plan(const cJSON *json, const Values *values) {
    EACH(plan, list(json, "plans")) {
        bool serves = true;
        EACH(condition, list(plan, "when")) serves &= evaluate(values, condition, "when") != 0;
        if (serves) return plan;
    }
    fail("no plan serves these sizes");
}
