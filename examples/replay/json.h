// The parts of plan.json, each checked for its type.
#pragma once

#include <cjson/cJSON.h>

#include "common.h"

#define EACH(item, array) for (const cJSON *item = (array)->child; item; item = item->next)

static const cJSON *field(const cJSON *object, const char *key) {
    const cJSON *value = cJSON_GetObjectItemCaseSensitive(object, key);
    if (!value) fail("plan.json lacks \"%s\"", key);
    return value;
}

static const char *string(const cJSON *value, const char *key) {
    if (!cJSON_IsString(value)) fail("\"%s\" must be a string", key);
    return value->valuestring;
}

static const char *text(const cJSON *object, const char *key) {
    return string(field(object, key), key);
}

static bool flag(const cJSON *object, const char *key) {
    if (!cJSON_IsBool(field(object, key))) fail("\"%s\" must be true or false", key);
    return cJSON_IsTrue(field(object, key));
}

static const cJSON *list(const cJSON *object, const char *key) {
    if (!cJSON_IsArray(field(object, key))) fail("\"%s\" must be a list", key);
    return field(object, key);
}

static uint32_t length(const cJSON *array) { return (uint32_t)cJSON_GetArraySize(array); }

// cJSON's `valueint` stops at 2^31 - 1, and push words and sizes go beyond.
static int64_t integer(const cJSON *value, const char *key) {
    bool exact = cJSON_IsNumber(value) && value->valuedouble >= -0x1p53 &&
                 value->valuedouble <= 0x1p53 &&
                 value->valuedouble == (double)(int64_t)value->valuedouble;
    if (!exact) fail("\"%s\" has something else where a whole number belongs", key);
    return (int64_t)value->valuedouble;
}

static uint64_t within(int64_t number, uint64_t end, const char *key) {
    if (number < 0 || (uint64_t)number >= end)
        fail("\"%s\" has %" PRId64 ", which is out of range", key, number);
    return (uint64_t)number;
}

static uint64_t number(const cJSON *object, const char *key) {
    return within(integer(field(object, key), key), INT64_MAX, key);
}

static uint32_t index_below(const cJSON *object, const char *key, uint32_t count) {
    if (number(object, key) >= count) fail("plan.json refers to a %s that it lacks", key);
    return (uint32_t)number(object, key);
}

static uint32_t word(const cJSON *value, const char *key) {
    return (uint32_t)within(integer(value, key), UINT64_C(1) << 32, key);
}

static uint32_t element(const cJSON *object, const char *key, int index) {
    return word(cJSON_GetArrayItem(list(object, key), index), key);
}
