/* A handler written straight against the ABI, which stops the run at step 2. Defining the macros
 * below makes the libraries that must be refused. */
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

#ifndef MAJOR
#define MAJOR 1
#endif
#ifndef LIBTORCH
#define LIBTORCH 0, 0, 0
#endif
#ifndef SYMBOL
#define SYMBOL orchestrator_library
#endif

typedef struct { const char *ptr; size_t len; } Str;
#define STR(text) {text, sizeof text - 1}

typedef struct { size_t size; uint32_t event, phase; uint64_t epoch, step; } Moment;

typedef struct {
    size_t size;
    double number, weight;
    Str text;
    size_t unused[8];
} Value;

typedef struct {
    size_t size;
    void *context;
    const Moment *moment;
    const Value *(*get)(void *, uint32_t, Str, uint64_t);
    void (*put)(void *, uint32_t, Str, const Value *);
} Call;

typedef struct {
    size_t size;
    uint32_t kind;
    Str name;
    void *(*create)(const Call *);
    void (*destroy)(void *, const Call *), (*on_event)(void *, const Call *);
    void *unused[3];
} Plugin;

enum { HANDLER = 2, DECLARATION = 2, REQUEST = 13 };

static void *create(const Call *call) {
    Value value = {sizeof value, .text = STR("{\"subscriptions\": [{\"event\": \"step_end\"},"
                                             "{\"event\": \"not_invented_yet\"}], \"new\": 1}")};
    call->put(call->context, DECLARATION, (Str)STR(""), &value);
    return NULL;
}

static void on_event(void *instance, const Call *call) {
#ifdef NEEDS
    extern void NEEDS(void);
    NEEDS();
#endif
    Value nothing = {sizeof nothing};
    if (call->get(call->context, 9999, (Str)STR("unknown topic"), 0)) abort();
    if (call->moment->step == 2) call->put(call->context, REQUEST, (Str)STR("stop"), &nothing);
}

/* Nothing of a library that is refused may be called. */
static void attach(const void *host) {
    const uint32_t libtorch[] = {LIBTORCH};
    if (MAJOR != 1 || libtorch[0]) abort();
}

static const Plugin plugin = {sizeof plugin, HANDLER, STR("stopper"), create, NULL, on_event};
static const Plugin *const plugins[] = {&plugin};

/* Of a later minor version, and so longer than the host knows. */
const struct {
    size_t size;
    uint32_t major, minor, libtorch[3], plugin_count;
    const Plugin *const *plugins;
    void (*attach)(const void *);
    uint64_t added_later;
} SYMBOL = {sizeof SYMBOL, MAJOR, 99, {LIBTORCH}, 1, plugins, attach};
