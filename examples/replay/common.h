// Errors, memory and files. Every error ends the program with one line.
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <vulkan/vulkan.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define CHECK(call) check(call, #call)

static _Noreturn void fail(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    fputs("replay: ", stderr);
    vfprintf(stderr, format, arguments);
    fputc('\n', stderr);
    va_end(arguments);
    exit(EXIT_FAILURE);
}

static void check(VkResult result, const char *call) {
    if (result < 0) fail("%.*s gave VkResult %d", (int)strcspn(call, "("), call, result);
}

static bool same(const char *a, const char *b) { return !strcmp(a, b); }

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);  // one more, to end a string
    if (!memory) fail("out of memory");
    return memory;
}

static void *read_file(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    bool readable = file && (fgetc(file) != EOF || !ferror(file));  // a folder opens too
    long end = readable && !fseek(file, 0, SEEK_END) ? ftell(file) : -1;
    if (end < 0) fail("cannot read %s", path);
    *size = (size_t)end;
    void *content = zeros(*size, 1);
    rewind(file);
    if (fread(content, 1, *size, file) != *size) fail("cannot read %s", path);
    fclose(file);
    return content;
}

static char *path_in(const char *folder, const char *name) {
    if (strpbrk(name, "/\\")) fail("plan.json names %s, which is not in its folder", name);
    size_t length = strlen(folder) + strlen(name) + 2;
    char *path = zeros(length, 1);
    snprintf(path, length, "%s/%s", folder, name);
    return path;
}
